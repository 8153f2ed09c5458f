package semel.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.dynatrace.hash4j.hashing.Hasher64;
import com.dynatrace.hash4j.hashing.Hashing;
import com.fasterxml.jackson.annotation.JsonProperty;
import java.math.BigDecimal;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.header.Header;
import tools.jackson.databind.JsonNode;
import tools.jackson.databind.ObjectReader;
import tools.jackson.databind.json.JsonMapper;

/** A record, decoded into what the guard and the order need of it. */
record Event(String id, String kind, String time, long hash, String key, String position, Order order) {
    private static final ObjectReader JSON = JsonMapper.shared().readerFor(Order.class);
    private static final Hasher64 HASH = Hashing.xxh3_64();

    record Order(
            @JsonProperty(value = "order_id", required = true) String id,
            @JsonProperty(required = true) long version,
            @JsonProperty(required = true) String customer,
            @JsonProperty(required = true) BigDecimal total,
            @JsonProperty(required = true) String currency,
            @JsonProperty("payment_id") UUID paymentId,
            String sku,
            JsonNode prefs) {}

    static Event of(ConsumerRecord<String, byte[]> record) {
        return new Event(
                header(record, "event_id"),
                header(record, "event_type"),
                header(record, "event_time"),
                HASH.hashBytesToLong(record.value()),
                record.key(),
                record.topic() + "/" + record.partition() + "/" + record.offset(),
                JSON.readValue(record.value()));
    }

    private static String header(ConsumerRecord<?, ?> record, String name) {
        Header header = record.headers().lastHeader(name);
        if (header == null) {
            throw new IllegalArgumentException("the record has no header " + name);
        }
        return new String(header.value(), UTF_8);
    }
}
