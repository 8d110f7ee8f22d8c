package transactions;

import java.util.List;
import java.util.Properties;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.state.Stores;

/**
 * Counts the words of the topic "lines" into "counts", exactly once, until it is killed. Every
 * change of a count is written. Arguments: the bootstrap servers and a state directory.
 */
public final class WordCount {
    private WordCount() {}

    public static void main(String[] arguments) {
        StreamsBuilder builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
                .flatMapValues(WordCount::splitSlowly)
                .groupBy((key, word) -> word)
                .count(Materialized.<String, Long>as(Stores.inMemoryKeyValueStore("words"))
                        .withKeySerde(Serdes.String())
                        .withValueSerde(Serdes.Long()))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");
        new KafkaStreams(builder.build(), settings(arguments[0], arguments[1])).start();
    }

    /** Takes its time, so that a fault finds a transaction open. */
    private static List<String> splitSlowly(String line) {
        LockSupport.parkNanos(TimeUnit.MILLISECONDS.toNanos(10));
        return List.of(line.split(" "));
    }

    private static Properties settings(String bootstrap, String stateDirectory) {
        Properties settings = new Properties();
        settings.put("application.id", "word-count");
        settings.put("bootstrap.servers", bootstrap);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", "3");
        settings.put("statestore.cache.max.bytes", "0");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // The next instance then takes over without waiting for the session to expire.
        settings.put("consumer.group.instance.id", "only");
        return settings;
    }
}
