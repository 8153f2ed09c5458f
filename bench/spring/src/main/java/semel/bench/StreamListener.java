package semel.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.net.URI;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.boot.CommandLineRunner;
import org.springframework.context.annotation.Profile;
import org.springframework.stereotype.Component;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.StreamEntryID;
import redis.clients.jedis.params.XReadGroupParams;
import redis.clients.jedis.resps.StreamEntry;

/** A consumer of Redis Streams as it is usually written: a transaction and an XACK for each entry. */
@Component
@Profile("streams")
record StreamListener(
        RecordListener listener,
        Setup setup,
        @Value("${bench.redis}") URI redis,
        @Value("${bench.streams}") List<String> streams) implements CommandLineRunner {

    @Override
    public void run(String... arguments) {
        streams.forEach(stream -> new Thread(() -> consume(stream)).start());
    }

    private void consume(String stream) {
        XReadGroupParams page = XReadGroupParams.xReadGroupParams().count(500).block(0);
        Map<String, StreamEntryID> unread = Map.of(stream, StreamEntryID.XREADGROUP_UNDELIVERED_ENTRY);
        try (Jedis jedis = new Jedis(redis, 0)) {
            jedis.xgroupCreate(stream, setup.group(), new StreamEntryID(), true);
            while (true) {
                for (StreamEntry entry : jedis.xreadGroup(setup.group(), "only", page, unread).get(0).getValue()) {
                    listener.listen(asRecord(stream, entry));
                    jedis.xack(stream, setup.group(), entry.getID());
                }
            }
        }
    }

    private static ConsumerRecord<String, byte[]> asRecord(String stream, StreamEntry entry) {
        Map<String, String> fields = entry.getFields();
        var record = new ConsumerRecord<>(
                stream, 0, entry.getID().getTime(), fields.remove("key"), fields.remove("payload").getBytes(UTF_8));
        fields.forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
        return record;
    }
}
