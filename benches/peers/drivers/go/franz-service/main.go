// franz-go's driver for the service benchmark. README.md gives the arguments.
package main

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const queuedPerWorker = 256

var ctx = context.Background()

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func number(text string) int {
	n, err := strconv.Atoi(text)
	must(err)
	return n
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func startClock() (report func()) {
	wall, cpu := time.Now(), cpuTime()
	return func() {
		fmt.Printf("wall_s %f\ncpu_s %f\n", time.Since(wall).Seconds(), (cpuTime() - cpu).Seconds())
	}
}

func produce(servers, topic string, records, tasks, linger int) {
	client, err := kgo.NewClient(kgo.SeedBrokers(servers), kgo.DefaultProduceTopic(topic),
		kgo.ProducerLinger(time.Duration(linger)*time.Millisecond), kgo.ProducerBatchCompression(kgo.NoCompression()))
	must(err)
	value := bytes.Repeat([]byte("x"), 100)
	must(client.ProduceSync(ctx, kgo.SliceRecord(value)).FirstErr())
	report, waits := startClock(), make([]uint32, records)
	var running sync.WaitGroup
	for own := range slices.Chunk(waits, records/tasks) {
		running.Go(func() {
			// ProduceSync would cut the linger short.
			result := make(chan error, 1)
			promise := func(_ *kgo.Record, err error) { result <- err }
			for i := range own {
				start := time.Now()
				client.Produce(ctx, kgo.SliceRecord(value), promise)
				must(<-result)
				own[i] = uint32(time.Since(start).Microseconds())
			}
		})
	}
	running.Wait()
	report()
	slices.Sort(waits)
	fmt.Printf("p50_us %d\np99_us %d\n", waits[records*50/100], waits[records*99/100])
}

func consume(servers, topic string, records, tasks int, group string) {
	client, err := kgo.NewClient(kgo.SeedBrokers(servers), kgo.ConsumeTopics(topic), kgo.ConsumerGroup(group),
		kgo.AutoCommitMarks(), kgo.FetchMaxWait(10*time.Millisecond))
	must(err)
	defer client.Close()
	queues := make([]chan *kgo.Record, tasks)
	var running sync.WaitGroup
	for partition := range queues {
		queues[partition] = make(chan *kgo.Record, queuedPerWorker)
		running.Go(func() {
			for record := range queues[partition] {
				client.MarkCommitRecords(record)
			}
		})
	}
	var report func()
	for records > 0 {
		fetches := client.PollFetches(ctx)
		must(fetches.Err())
		if report == nil && !fetches.Empty() {
			report = startClock()
		}
		fetches.EachRecord(func(record *kgo.Record) { queues[record.Partition] <- record })
		records -= fetches.NumRecords()
	}
	for _, queue := range queues {
		close(queue)
	}
	running.Wait()
	must(client.CommitMarkedOffsets(ctx))
	report()
}

func main() {
	servers, topic, records, tasks := os.Args[2], os.Args[3], number(os.Args[4]), number(os.Args[5])
	if os.Args[1] == "produce" {
		produce(servers, topic, records, tasks, number(os.Args[6]))
	} else {
		consume(servers, topic, records, tasks, os.Args[6])
	}
}
