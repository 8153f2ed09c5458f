package semel.bench;

import java.io.IOException;
import java.time.OffsetDateTime;
import java.util.UUID;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.context.annotation.Profile;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;
import org.springframework.transaction.support.TransactionTemplate;
import tools.jackson.core.JacksonException;

/** The idempotent consumer as it is usually written: one transaction for each record. */
@Component
@Profile("record")
class RecordListener {
    private final JdbcTemplate jdbc;
    private final TransactionTemplate transaction;
    private final Setup setup;
    private final String claim;
    private final String upsert;
    private final String view;
    private final String markSkipped;

    RecordListener(JdbcTemplate jdbc, TransactionTemplate transaction, Setup setup) throws IOException {
        this.jdbc = jdbc;
        this.transaction = transaction;
        this.setup = setup;
        claim = setup.sql("guard/claim_one");
        upsert = setup.sql("upsert_one");
        view = setup.sql("view_one");
        markSkipped = setup.sql("guard/mark_skipped");
    }

    @KafkaListener(topics = "${bench.topic}")
    void listen(ConsumerRecord<String, byte[]> record) {
        try {
            Event event = Event.of(record);
            transaction.executeWithoutResult(status -> apply(event));
        } catch (IllegalArgumentException | JacksonException | DataIntegrityViolationException fault) {
            // Caught here, as the container's error handler would seek and fetch again after each.
            jdbc.update("INSERT INTO dead_letter VALUES (?, ?, ?, ?, ?, ?)",
                    record.topic(), record.partition(), record.offset(), record.key(), record.value(),
                    fault.getMessage());
        }
    }

    private void apply(Event event) {
        if (jdbc.update(claim, setup.group(), setup.version(),
                event.id(), event.hash(), event.key(), event.position()) == 0) {
            return;
        }
        Event.Order order = event.order();
        UUID id = UUID.fromString(order.id());
        OffsetDateTime time = OffsetDateTime.parse(event.time());
        if (event.kind().equals("OrderViewed")) {
            String patch = order.prefs().toString();
            jdbc.update(view, id, time, time, patch, patch);
        } else if (jdbc.update(upsert, id, order.customer(), order.total(), order.currency(), order.version(),
                time, time) == 0) {
            jdbc.update(markSkipped, setup.group(), event.id());
        } else if (event.kind().equals("OrderCheckedOut")) {
            jdbc.update("INSERT INTO order_lines VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                    id, order.version(), order.sku());
            jdbc.update("INSERT INTO payments VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING",
                    order.paymentId(), id, order.total(), time);
        }
    }
}
