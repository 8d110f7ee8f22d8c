import static java.util.stream.Collectors.joining;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutionException;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.UnknownTopicOrPartitionException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The tour that tests/integration/clients/tours.rs describes, with the Java client. */
public final class Tour {
    private static final String TOPIC = "toured";
    private static final String GROUP = "tourists";
    private static final ConfigResource RESOURCE = new ConfigResource(ConfigResource.Type.TOPIC, TOPIC);

    public static void main(String[] arguments) throws Exception {
        String bootstrap = arguments[0];
        try (var admin = Admin.create(Map.<String, Object>of("bootstrap.servers", bootstrap))) {
            administer(admin);
            for (String value : List.of("first", "second")) {
                produce(bootstrap, value);
                consume(bootstrap);
            }
            var offsets = admin.listConsumerGroupOffsets(GROUP).partitionsToOffsetAndMetadata().get();
            var inOrder = Stream.of(0, 1, 2).map(index -> offsets.get(new TopicPartition(TOPIC, index)));
            System.out.println("committed " + inOrder.map(it -> "" + it.offset()).collect(joining(" ")));
        }
    }

    private static void administer(Admin admin) throws Exception {
        Callable<String> topics = () -> String.join(" ", new TreeSet<>(admin.listTopics().names().get()));
        var wanted = Stream.of(TOPIC, "doomed")
            .map(name -> new NewTopic(name, 2, (short) 3).configs(Map.of("segment.ms", "7654321")));
        admin.createTopics(wanted.toList()).all().get();
        report("topics", "doomed toured", topics);
        report("segment.ms", "7654321", () -> setting(admin, "segment.ms"));

        var change = new AlterConfigOp(new ConfigEntry("retention.ms", "1234567"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(RESOURCE, List.of(change))).all().get();
        report("retention.ms", "1234567", () -> setting(admin, "retention.ms"));
        admin.createPartitions(Map.of(TOPIC, NewPartitions.increaseTo(3))).all().get();
        report("partitions", "3", () ->
            "" + admin.describeTopics(List.of(TOPIC)).allTopicNames().get().get(TOPIC).partitions().size());
        admin.deleteTopics(List.of("doomed")).all().get();
        report("topics", "toured", topics);
    }

    private static String setting(Admin admin, String key) throws Exception {
        return admin.describeConfigs(List.of(RESOURCE)).all().get().get(RESOURCE).get(key).value();
    }

    /** Asks until the answer is the expected one, since a change takes a moment to reach every broker. */
    private static void report(String label, String expected, Callable<String> question) throws Exception {
        for (; ; Thread.sleep(50)) {
            try {
                String answer = question.call();
                if (answer.equals(expected)) {
                    System.out.println(label + " " + answer);
                    return;
                }
                System.err.println(label + " is still " + answer);
            } catch (ExecutionException error) {
                if (!(error.getCause() instanceof UnknownTopicOrPartitionException)) {
                    throw error;
                }
            }
        }
    }

    private static void produce(String bootstrap, String value) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", bootstrap, "compression.type", "lz4");
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int partition = 0; partition < 3; partition++) {
                producer.send(new ProducerRecord<>(TOPIC, partition, "key", value)).get();
            }
        }
    }

    private static void consume(String bootstrap) {
        Map<String, Object> settings =
            Map.of("bootstrap.servers", bootstrap, "group.id", GROUP, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(TOPIC));
            List<String> read = new ArrayList<>();
            while (read.size() < 3) {
                consumer.poll(Duration.ofSeconds(1))
                    .forEach(record -> read.add(record.partition() + "@" + record.offset() + "=" + record.value()));
            }
            consumer.commitSync();
            System.out.println("read " + read.stream().sorted().collect(joining(" ")));
        }
    }
}
