// Package steps is the tour that tests/integration/clients/tours.rs describes, for any Go client.
package steps

import (
	"fmt"
	"log"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	Topic      = "toured"
	Group      = "tourists"
	Partitions = 3
)

// A Client does each step with one library. Steps without a topic's name are about Topic.
type Client interface {
	Create(name string, partitions, replicas int, key, value string)
	Delete(name string)
	Topics() []string
	Set(key, value string)
	Setting(key string) (string, error)
	Grow(partitions int)
	PartitionCount() int
	Produce(partition int, value string)
	// Consume joins Group, reads until seen returns true, commits and leaves.
	Consume(seen func(partition int, offset int64, value []byte) bool)
	Committed() [Partitions]int64
}

func Run(client Client) {
	topics := func() string { return sorted(client.Topics()) }
	setting := func(key string) func() string {
		return func() string {
			value, err := client.Setting(key)
			if err != nil {
				return err.Error()
			}
			return value
		}
	}
	client.Create(Topic, 2, 3, "segment.ms", "7654321")
	client.Create("doomed", 2, 3, "segment.ms", "7654321")
	report("topics", "doomed toured", topics)
	report("segment.ms", "7654321", setting("segment.ms"))
	client.Set("retention.ms", "1234567")
	report("retention.ms", "1234567", setting("retention.ms"))
	client.Grow(Partitions)
	report("partitions", "3", func() string { return strconv.Itoa(client.PartitionCount()) })
	client.Delete("doomed")
	report("topics", "toured", topics)

	for _, value := range []string{"first", "second"} {
		for partition := range Partitions {
			client.Produce(partition, value)
		}
		var read []string
		client.Consume(func(partition int, offset int64, value []byte) bool {
			read = append(read, fmt.Sprintf("%d@%d=%s", partition, offset, value))
			return len(read) >= Partitions
		})
		fmt.Println("read", sorted(read))
	}
	offsets := client.Committed()
	fmt.Println("committed", offsets[0], offsets[1], offsets[2])
}

// Check ends the program on an error.
func Check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// Must ends the program on an error, and otherwise returns the value.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// report asks until the answer is the expected one, since a change takes a moment to reach every broker.
func report(label, expected string, question func() string) {
	answer := question()
	for ; answer != expected; answer = question() {
		log.Println(label, "is still", answer)
		time.Sleep(50 * time.Millisecond)
	}
	fmt.Println(label, answer)
}

func sorted(words []string) string {
	slices.Sort(words)
	return strings.Join(words, " ")
}
