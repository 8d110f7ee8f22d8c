// The round trips that tests/integration/authentication/clients.rs describes, with franz-go.
//
// The files have librdkafka's keys.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

const count = 300

func must[T any](result T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return result
}

func value(number int64) string {
	return strings.Repeat(fmt.Sprintf("%05d", number), 1000)
}

func options(file string) []kgo.Opt {
	settings := map[string]string{}
	for _, line := range strings.Split(string(must(os.ReadFile(file))), "\n") {
		key, text, _ := strings.Cut(line, "=")
		settings[key] = text
	}
	all := []kgo.Opt{kgo.SeedBrokers(settings["bootstrap.servers"])}
	if strings.HasSuffix(settings["security.protocol"], "SSL") {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(must(os.ReadFile(settings["ssl.ca.location"])))
		own := must(tls.LoadX509KeyPair(settings["ssl.certificate.location"], settings["ssl.key.location"]))
		all = append(all, kgo.DialTLSConfig(&tls.Config{RootCAs: roots, Certificates: []tls.Certificate{own}}))
	}
	user, password := settings["sasl.username"], settings["sasl.password"]
	switch settings["sasl.mechanism"] {
	case "PLAIN":
		all = append(all, kgo.SASL(plain.Auth{User: user, Pass: password}.AsMechanism()))
	case "SCRAM-SHA-256":
		all = append(all, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha256Mechanism()))
	case "SCRAM-SHA-512":
		all = append(all, kgo.SASL(scram.Auth{User: user, Pass: password}.AsSha512Mechanism()))
	}
	return all
}

func roundTrip(file, topic string, partition int32) (right int) {
	start := map[string]map[int32]kgo.Offset{topic: {partition: kgo.NewOffset().AtStart()}}
	manual := kgo.RecordPartitioner(kgo.ManualPartitioner())
	client := must(kgo.NewClient(append(options(file), manual, kgo.ConsumePartitions(start))...))
	defer client.Close()
	var records []*kgo.Record
	for number := range int64(count) {
		records = append(records, &kgo.Record{Topic: topic, Partition: partition, Value: []byte(value(number))})
	}
	must(0, client.ProduceSync(context.Background(), records...).FirstErr())
	for seen := 0; seen < count; {
		fetches := client.PollFetches(context.Background())
		for _, record := range must(fetches.Records(), fetches.Err()) {
			seen++
			if string(record.Value) == value(record.Offset) {
				right++
			}
		}
	}
	return right
}

func main() {
	for partition, file := range os.Args[2:] {
		fmt.Println(roundTrip(file, os.Args[1], int32(partition)))
	}
}
