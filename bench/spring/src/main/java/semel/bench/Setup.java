package semel.bench;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.stereotype.Component;

/** What the harness passes in. The SQL comes from it so that all contenders share one copy. */
@Component
record Setup(
        @Value("${spring.kafka.consumer.group-id}") String group,
        @Value("${bench.version}") String version,
        @Value("${bench.sql}") String sqlFolder) {

    String sql(String name) throws IOException {
        return Files.readString(Path.of(sqlFolder, name + ".sql"));
    }
}
