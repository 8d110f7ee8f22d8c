import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedOutputStream;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The round trip that tests/integration/clients/round_trips.rs describes, with the Java client. */
public final class RoundTrip {
    private static final int PARTITIONS = 3;

    public static void main(String[] arguments) throws Exception {
        String bootstrap = arguments[0];
        String[] lines = Files.readString(Path.of(arguments[1])).split("\n");
        var out = new PrintStream(new BufferedOutputStream(System.out), false, UTF_8);
        for (String codec : List.of(arguments).subList(2, arguments.length)) {
            produce(bootstrap, codec, lines);
            consume(bootstrap, codec, lines.length, out);
        }
        out.flush();
    }

    private static void produce(String bootstrap, String codec, String[] lines) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            List<Future<RecordMetadata>> sent = new ArrayList<>();
            for (int number = 0; number < lines.length; number++) {
                var record = new ProducerRecord<>(codec, number % PARTITIONS, "" + number, lines[number]);
                record.headers().add("codec", codec.getBytes(UTF_8));
                sent.add(producer.send(record));
            }
            for (int number = 0; number < lines.length; number++) {
                long offset = sent.get(number).get().offset();
                if (offset != number / PARTITIONS) {
                    throw new IllegalStateException("line " + number + " got offset " + offset);
                }
            }
        }
    }

    private static void consume(String bootstrap, String topic, int count, PrintStream out) {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "fetch.max.wait.ms", 50);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream()
                .map(partition -> new TopicPartition(topic, partition.partition()))
                .toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            for (int seen = 0; seen < count; ) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    String header = new String(record.headers().lastHeader("codec").value(), UTF_8);
                    out.println(String.join(
                        " ", header, "" + record.partition(), "" + record.offset(), record.key(), record.value()));
                    seen++;
                }
            }
        }
    }
}
