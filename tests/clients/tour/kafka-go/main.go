// The tour with segmentio/kafka-go. The argument is a bootstrap address.
package main

import (
	"context"
	"os"
	"time"

	"github.com/segmentio/kafka-go"

	"tour/steps"
)

var background = context.Background()

type client struct {
	*kafka.Client
}

func main() {
	transport := &kafka.Transport{MetadataTTL: 200 * time.Millisecond}
	steps.Run(client{&kafka.Client{Addr: kafka.TCP(os.Args[1]), Transport: transport}})
}

func (c client) Create(name string, partitions, replicas int, key, value string) {
	topic := kafka.TopicConfig{
		Topic:             name,
		NumPartitions:     partitions,
		ReplicationFactor: replicas,
		ConfigEntries:     []kafka.ConfigEntry{{ConfigName: key, ConfigValue: value}},
	}
	reply := steps.Must(c.CreateTopics(background, &kafka.CreateTopicsRequest{Topics: []kafka.TopicConfig{topic}}))
	steps.Check(reply.Errors[name])
}

func (c client) Delete(name string) {
	reply := steps.Must(c.DeleteTopics(background, &kafka.DeleteTopicsRequest{Topics: []string{name}}))
	steps.Check(reply.Errors[name])
}

func (c client) Topics() (names []string) {
	for _, topic := range steps.Must(c.Metadata(background, &kafka.MetadataRequest{})).Topics {
		names = append(names, topic.Name)
	}
	return names
}

func (c client) Set(key, value string) {
	resources := []kafka.AlterConfigRequestResource{{
		ResourceType: kafka.ResourceTypeTopic,
		ResourceName: steps.Topic,
		Configs:      []kafka.AlterConfigRequestConfig{{Name: key, Value: value}},
	}}
	for _, err := range steps.Must(c.AlterConfigs(background, &kafka.AlterConfigsRequest{Resources: resources})).Errors {
		steps.Check(err)
	}
}

func (c client) Setting(key string) (string, error) {
	resources := []kafka.DescribeConfigRequestResource{
		{ResourceType: kafka.ResourceTypeTopic, ResourceName: steps.Topic, ConfigNames: []string{key}},
	}
	described := steps.Must(c.DescribeConfigs(background, &kafka.DescribeConfigsRequest{Resources: resources})).Resources[0]
	if described.Error != nil {
		return "", described.Error
	}
	return described.ConfigEntries[0].ConfigValue, nil
}

func (c client) Grow(partitions int) {
	topics := []kafka.TopicPartitionsConfig{{Name: steps.Topic, Count: int32(partitions)}}
	reply := steps.Must(c.CreatePartitions(background, &kafka.CreatePartitionsRequest{Topics: topics}))
	steps.Check(reply.Errors[steps.Topic])
}

func (c client) PartitionCount() int {
	reply := steps.Must(c.Metadata(background, &kafka.MetadataRequest{Topics: []string{steps.Topic}}))
	return len(reply.Topics[0].Partitions)
}

func (c client) Produce(partition int, value string) {
	writer := kafka.Writer{
		Addr:         c.Addr,
		Transport:    c.Transport,
		Topic:        steps.Topic,
		Balancer:     kafka.BalancerFunc(func(kafka.Message, ...int) int { return partition }),
		BatchSize:    1,
		RequiredAcks: kafka.RequireAll,
		Compression:  kafka.Snappy,
	}
	steps.Check(writer.WriteMessages(background, kafka.Message{Value: []byte(value)}))
	steps.Check(writer.Close())
}

func (c client) Consume(seen func(int, int64, []byte) bool) {
	reader := kafka.NewReader(kafka.ReaderConfig{
		Brokers:          []string{c.Addr.String()},
		GroupID:          steps.Group,
		Topic:            steps.Topic,
		MaxWait:          time.Second,
		JoinGroupBackoff: 100 * time.Millisecond,
	})
	for done := false; !done; {
		message := steps.Must(reader.FetchMessage(background))
		steps.Check(reader.CommitMessages(background, message))
		done = seen(message.Partition, message.Offset, message.Value)
	}
	steps.Check(reader.Close())
}

func (c client) Committed() (offsets [steps.Partitions]int64) {
	request := kafka.OffsetFetchRequest{GroupID: steps.Group, Topics: map[string][]int{steps.Topic: {0, 1, 2}}}
	for _, partition := range steps.Must(c.OffsetFetch(background, &request)).Topics[steps.Topic] {
		offsets[partition.Partition] = partition.CommittedOffset
	}
	return offsets
}
