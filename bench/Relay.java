import java.net.URI;
import java.sql.Connection;
import java.sql.DriverManager;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The relay beside the loop that people write by hand, and how soon an idle relay publishes. */
public class Relay implements AutoCloseable {
    static final String BROKERS = System.getenv("TEST_BROKERS");
    static final String SERVER = System.getenv("TEST_POSTGRES");
    static final int RUNS = 3, PARTITIONS = 6, PROBES = 100;
    static String semel;

    /** Of this run's database and topic. */
    final String name = "bench_" + UUID.randomUUID().toString().replace("-", "");
    final Connection db;
    final KafkaConsumer<String, String> consumer =
        new KafkaConsumer<>(Map.of("bootstrap.servers", BROKERS), new StringDeserializer(), new StringDeserializer());
    final List<TopicPartition> partitions = new ArrayList<>();
    Process relay;

    Relay() throws Exception {
        onServer("CREATE DATABASE " + name);
        db = connect(name);
        if (start("outbox", "create").waitFor() != 0) throw new IllegalStateException("no outbox");
        try (var admin = Admin.create(Map.of("bootstrap.servers", BROKERS))) {
            admin.createTopics(List.of(new NewTopic(name, PARTITIONS, (short) 1))).all().get();
        }
        for (int number = 0; number < PARTITIONS; number++) partitions.add(new TopicPartition(name, number));
        expectRecords(0);
    }

    static Connection connect(String database) throws SQLException {
        var server = URI.create(SERVER);
        var url = "jdbc:postgresql://%s:%d/%s".formatted(server.getHost(), server.getPort(), database);
        return DriverManager.getConnection(url, server.getUserInfo(), "");
    }

    static void onServer(String sql) throws SQLException {
        try (var connection = connect("postgres")) {
            connection.createStatement().execute(sql);
        }
    }

    Process start(String... command) throws Exception {
        var line = new ArrayList<>(List.of(semel, "--brokers", BROKERS, "--database", SERVER + "/" + name, "--set=log=warn"));
        line.addAll(List.of(command));
        return new ProcessBuilder(line).inheritIO().redirectOutput(ProcessBuilder.Redirect.DISCARD).start();
    }

    void insert(int rows, int aggregates) throws SQLException {
        db.createStatement().execute("""
            INSERT INTO outbox_event (event_id, aggregate_type, aggregate_id, event_type, payload)
            SELECT gen_random_uuid(), 'Order', 'order-' || n %% %d, 'OrderPlaced',
                   jsonb_build_object('version', n, 'note', repeat(md5(n::text), 8), 'total', 59.90)
            FROM generate_series(1, %d) n""".formatted(aggregates, rows));
    }

    long number(String sql) throws SQLException {
        try (var statement = db.createStatement(); var found = statement.executeQuery(sql)) {
            return found.next() ? found.getLong(1) : 0;
        }
    }

    void expectRecords(long count) {
        long found = consumer.endOffsets(partitions).values().stream().mapToLong(end -> end).sum();
        if (found != count) throw new IllegalStateException(found + " records, not " + count);
    }

    double checkedRate(int rows, long started) throws SQLException {
        double rate = rows * 1e9 / (System.nanoTime() - started);
        expectRecords(rows);
        if (number("SELECT count(*) FROM outbox_event WHERE status = 'PUBLISHED'") != rows) {
            throw new IllegalStateException("rows were left unmarked");
        }
        return rate;
    }

    /** It reads 100 rows at a time and does not linger, which is the best that such a loop can do. */
    double loop(int rows) throws Exception {
        insert(rows, 50_000);
        db.createStatement().execute("ANALYZE outbox_event");
        Map<String, Object> settings = Map.of("bootstrap.servers", BROKERS, "linger.ms", 0);
        var read = db.prepareStatement("SELECT id, aggregate_id, payload, event_id, event_type, created_at"
            + " FROM outbox_event WHERE status = 'NEW' ORDER BY id LIMIT 100");
        var mark = db.prepareStatement("UPDATE outbox_event SET status = 'PUBLISHED', published_at = now() WHERE id = ?");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.partitionsFor(name);
            long started = System.nanoTime();
            for (int sent = 0; sent < rows; ) {
                for (var row = read.executeQuery(); row.next(); sent++) {
                    var record = new ProducerRecord<>(name, row.getString(2), row.getString(3));
                    record.headers().add("event_id", row.getString(4).getBytes())
                        .add("event_type", row.getString(5).getBytes()).add("event_time", row.getString(6).getBytes());
                    producer.send(record).get();
                    mark.setLong(1, row.getLong(1));
                    mark.execute();
                }
            }
            return checkedRate(rows, started);
        }
    }

    /** Timed from the start of the process to the last mark. */
    double drain(int rows, int aggregates) throws Exception {
        insert(rows, aggregates);
        db.createStatement().execute("CHECKPOINT");
        long started = System.nanoTime();
        relay = start("relay", "--topic", name);
        while (number("SELECT published FROM semel.outbox_relay") < rows) {
            if (!relay.isAlive()) throw new IllegalStateException("the relay has exited");
            Thread.sleep(20);
        }
        return checkedRate(rows, started);
    }

    /** Milliseconds from before a row's insert until a consumer has it. */
    double[] latencies() throws Exception {
        relay = start("relay", "--topic", name);
        consumer.assign(partitions);
        consumer.seekToBeginning(partitions);
        var latencies = new double[PROBES + 1];
        for (int probe = 0; probe <= PROBES; probe++) {
            // Out of step with the relay's polls.
            Thread.sleep(50 + probe * 7 % 50);
            long started = System.nanoTime();
            insert(1, 1);
            if (consumer.poll(Duration.ofMinutes(1)).count() != 1) throw new IllegalStateException("no record");
            latencies[probe] = (System.nanoTime() - started) / 1e6;
        }
        // The first waited for the relay to start.
        return Arrays.stream(latencies).skip(1).sorted().toArray();
    }

    @Override
    public void close() throws Exception {
        if (relay != null) {
            relay.destroy();
            relay.waitFor();
        }
        consumer.close();
        db.close();
        onServer("DROP DATABASE " + name + " WITH (FORCE)");
    }

    public static void main(String[] arguments) throws Exception {
        semel = arguments[0];
        int rows = Integer.parseInt(arguments[1]);
        var names = List.of("one row at a time", "relay, 50,000 aggregates", "relay, one aggregate");
        var rates = new double[names.size()][RUNS + 1];
        // Run 0 warms up the compilers of Kafka and of the loop.
        for (int run = 0; run <= RUNS; run++) {
            try (var bench = new Relay()) { rates[0][run] = bench.loop(Math.max(rows / 20, 1)); }
            try (var bench = new Relay()) { rates[1][run] = bench.drain(rows, 50_000); }
            try (var bench = new Relay()) { rates[2][run] = bench.drain(rows, 1); }
        }
        for (int kind = 0; kind < names.size(); kind++) {
            var sorted = rates[kind] = Arrays.stream(rates[kind]).skip(1).sorted().toArray();
            System.out.printf("%-25s %,7.0f rows/s (%,.0f to %,.0f), %.1f times the loop%n",
                names.get(kind), sorted[RUNS / 2], sorted[0], sorted[RUNS - 1], sorted[RUNS / 2] / rates[0][RUNS / 2]);
        }
        try (var bench = new Relay()) {
            var sorted = bench.latencies();
            System.out.printf("idle relay, %d rows: median %.0f ms, 95th percentile %.0f ms, slowest %.0f ms%n",
                PROBES, sorted[PROBES / 2], sorted[PROBES * 95 / 100 - 1], sorted[PROBES - 1]);
        }
    }
}
