package semel.bench;

import java.io.IOException;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Comparator;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.function.Function;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.springframework.context.annotation.Profile;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.kafka.annotation.KafkaListener;
import org.springframework.stereotype.Component;
import org.springframework.transaction.support.TransactionTemplate;

/** One transaction for each poll: claim the ids, then write each order's last version. */
@Component
@Profile("batch")
class BatchListener {
    private final JdbcTemplate jdbc;
    private final TransactionTemplate transaction;
    private final Setup setup;
    private final String claim;
    private final String upsert;

    /** An order's events in one batch: the first gives placed_at, and the newest the rest. */
    private record Change(Event first, Event newest) {
        Change then(Change next) {
            return next.order().version() > order().version() ? new Change(first, next.newest) : this;
        }

        Event.Order order() {
            return newest.order();
        }
    }

    BatchListener(JdbcTemplate jdbc, TransactionTemplate transaction, Setup setup) throws IOException {
        this.jdbc = jdbc;
        this.transaction = transaction;
        this.setup = setup;
        claim = setup.sql("guard/claim_many");
        upsert = setup.sql("upsert_many");
    }

    @KafkaListener(topics = "${bench.topic}")
    void listen(List<ConsumerRecord<String, byte[]>> records) {
        Set<String> seen = new HashSet<>(2 * records.size());
        List<Event> events = records.stream().map(Event::of).filter(event -> seen.add(event.id())).toList();
        transaction.executeWithoutResult(status -> write(events, claim(events)));
    }

    /** Sorted rows find their index pages in the cache, and cannot deadlock. */
    private Set<String> claim(List<Event> events) {
        List<Event> rows = new ArrayList<>(events);
        rows.sort(Comparator.comparing(Event::id));
        return new HashSet<>(jdbc.query(claim, (row, number) -> row.getString(1),
                setup.group(),
                setup.version(),
                texts(rows, Event::id),
                rows.stream().mapToLong(Event::hash).toArray(),
                texts(rows, Event::key),
                texts(rows, Event::position)));
    }

    private void write(List<Event> events, Set<String> granted) {
        Map<String, Change> changes = new HashMap<>(2 * events.size());
        for (Event event : events) {
            if (granted.contains(event.id())) {
                changes.merge(event.order().id(), new Change(event, event), Change::then);
            }
        }
        List<Change> rows = new ArrayList<>(changes.values());
        rows.sort(Comparator.comparing(row -> row.order().id()));
        jdbc.update(upsert,
                texts(rows, row -> row.order().id()),
                texts(rows, row -> row.order().customer()),
                texts(rows, row -> row.order().total().toPlainString()),
                texts(rows, row -> row.order().currency()),
                rows.stream().mapToLong(row -> row.order().version()).toArray(),
                texts(rows, row -> row.first().time()),
                texts(rows, row -> row.newest().time()));
    }

    /** The driver sends a String[] or a long[] as a binary array. */
    private static <T> String[] texts(Collection<T> rows, Function<T, String> column) {
        return rows.stream().map(column).toArray(String[]::new);
    }
}
