// The tour with sarama. The arguments are a version of Kafka or "newest", and a bootstrap address.
package main

import (
	"context"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/IBM/sarama"

	"tour/steps"
)

type client struct {
	addresses []string
	config    *sarama.Config
	admin     sarama.ClusterAdmin
}

func main() {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	if os.Args[1] != "newest" {
		config.Version = steps.Must(sarama.ParseKafkaVersion(os.Args[1]))
	}
	config.Metadata.Retry.Max = 100
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Retry.Max = 100
	config.Producer.Compression = sarama.CompressionZSTD
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	addresses := os.Args[2:]
	steps.Run(client{addresses, config, steps.Must(sarama.NewClusterAdmin(addresses, config))})
}

func (c client) Create(name string, partitions, replicas int, key, value string) {
	detail := sarama.TopicDetail{
		NumPartitions:     int32(partitions),
		ReplicationFactor: int16(replicas),
		ConfigEntries:     map[string]*string{key: &value},
	}
	steps.Check(c.admin.CreateTopic(name, &detail, false))
}

func (c client) Delete(name string) {
	steps.Check(c.admin.DeleteTopic(name))
}

func (c client) Topics() []string {
	return slices.Collect(maps.Keys(steps.Must(c.admin.ListTopics())))
}

func (c client) Set(key, value string) {
	steps.Check(c.admin.AlterConfig(sarama.TopicResource, steps.Topic, map[string]*string{key: &value}, false))
}

func (c client) Setting(key string) (string, error) {
	resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: steps.Topic, ConfigNames: []string{key}}
	entries, err := c.admin.DescribeConfig(resource)
	if err != nil {
		return "", err
	}
	return entries[0].Value, nil
}

func (c client) Grow(partitions int) {
	steps.Check(c.admin.CreatePartitions(steps.Topic, int32(partitions), nil, false))
}

func (c client) PartitionCount() int {
	return len(steps.Must(c.admin.DescribeTopics([]string{steps.Topic}))[0].Partitions)
}

func (c client) Produce(partition int, value string) {
	producer := steps.Must(sarama.NewSyncProducer(c.addresses, c.config))
	message := sarama.ProducerMessage{Topic: steps.Topic, Partition: int32(partition), Value: sarama.StringEncoder(value)}
	_, _, err := producer.SendMessage(&message)
	steps.Check(err)
	steps.Check(producer.Close())
}

func (c client) Consume(seen func(int, int64, []byte) bool) {
	group := steps.Must(sarama.NewConsumerGroup(c.addresses, steps.Group, c.config))
	running, stop := context.WithCancel(context.Background())
	handler := &member{seen: seen, stop: stop}
	for running.Err() == nil {
		steps.Check(group.Consume(running, []string{steps.Topic}, handler))
	}
	steps.Check(group.Close())
}

func (c client) Committed() (offsets [steps.Partitions]int64) {
	reply := steps.Must(c.admin.ListConsumerGroupOffsets(steps.Group, map[string][]int32{steps.Topic: {0, 1, 2}}))
	for partition := range offsets {
		offsets[partition] = reply.GetBlock(steps.Topic, int32(partition)).Offset
	}
	return offsets
}

type member struct {
	turn sync.Mutex
	seen func(int, int64, []byte) bool
	stop func()
}

func (*member) Setup(sarama.ConsumerGroupSession) error { return nil }

func (*member) Cleanup(session sarama.ConsumerGroupSession) error {
	session.Commit()
	return nil
}

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		session.MarkMessage(message, "")
		m.turn.Lock()
		if m.seen(int(message.Partition), message.Offset, message.Value) {
			m.stop()
		}
		m.turn.Unlock()
	}
	return nil
}
