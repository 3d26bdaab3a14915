// The franz-go driver.
package main

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func connect(opts ...kgo.Opt) *kgo.Client {
	opts = append(opts, kgo.SeedBrokers(os.Args[2]))
	if len(os.Args) > 5 {
		opts = append(opts, kgo.ConsumerGroup(os.Args[5]))
	} else if len(os.Args) > 4 {
		// A request's deadline is the overhead plus its own wait, so the waits are cut too.
		opts = append(opts, kgo.DialTimeout(time.Second), kgo.RequestTimeoutOverhead(time.Second),
			kgo.ProduceRequestTimeout(100*time.Millisecond), kgo.FetchMaxWait(500*time.Millisecond),
			kgo.MetadataMinAge(100*time.Millisecond))
	}
	client, err := kgo.NewClient(opts...)
	must(err)
	return client
}

func produce(topic string) {
	client := connect(kgo.DefaultProduceTopic(topic), kgo.ProducerLinger(0),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		record, err := client.ProduceSync(context.Background(), kgo.StringRecord(in.Text())).First()
		if err != nil {
			fmt.Printf("{\"error\": %q}\n", err.Error())
		} else {
			fmt.Printf("{\"offset\": %d}\n", record.Offset)
		}
	}
}

func consume(topic string) {
	client := connect(kgo.ConsumeTopics(topic), kgo.ConsumeStartOffset(kgo.NewOffset().AtEnd()))
	for {
		client.PollFetches(context.Background()).EachRecord(func(record *kgo.Record) {
			fmt.Println(string(record.Value))
		})
	}
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func transact(topic string) {
	client := connect(kgo.DefaultProduceTopic(topic), kgo.TransactionalID(topic),
		kgo.ProducerBatchCompression(kgo.NoCompression()))
	ctx, value := context.Background(), bytes.Repeat([]byte("x"), 100)
	for in := bufio.NewScanner(os.Stdin); in.Scan(); {
		var transactions, records int
		_, err := fmt.Sscan(in.Text(), &transactions, &records)
		must(err)
		for range transactions {
			must(client.BeginTransaction())
			for range records {
				client.Produce(ctx, kgo.SliceRecord(value), func(_ *kgo.Record, err error) { must(err) })
			}
			must(client.Flush(ctx))
			must(client.EndTransaction(ctx, kgo.TryCommit))
		}
		fmt.Println("done")
	}
}

func main() {
	switch os.Args[1] {
	case "produce":
		produce(os.Args[3])
	case "consume":
		consume(os.Args[3])
	case "transact":
		transact(os.Args[3])
	}
}
