// franzcat [FLAG...] produce|consume BOOTSTRAP TOPIC COUNT copies lines to or from a topic, as fast as franz-go can.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"flag"
	"os"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

var (
	codec  = flag.String("codec", "none", "none, lz4 or zstd")
	keyed  = flag.Bool("keyed", false, "a line's first word is its key")
	ca     = flag.String("ca", "", "use TLS, and trust this PEM file")
	codecs = map[string]kgo.CompressionCodec{
		"none": kgo.NoCompression(), "lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
	}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func produce(opts []kgo.Opt) {
	// The default of 10,000 buffered records is one batch of small ones, which would stall the pipeline.
	client, err := kgo.NewClient(append(opts, kgo.ProducerLinger(5*time.Millisecond),
		kgo.ProducerBatchCompression(codecs[*codec]), kgo.MaxBufferedRecords(100_000), kgo.MaxBufferedBytes(32<<20))...)
	check(err)
	in := bufio.NewScanner(os.Stdin)
	in.Buffer(make([]byte, 1<<20), 1<<20)
	for in.Scan() {
		record := kgo.SliceRecord(bytes.Clone(in.Bytes()))
		if *keyed {
			record.Key, record.Value, _ = bytes.Cut(record.Value, []byte{' '})
		}
		client.Produce(context.Background(), record, func(_ *kgo.Record, err error) { check(err) })
	}
	check(client.Flush(context.Background()))
}

func consume(count int, opts []kgo.Opt) {
	client, err := kgo.NewClient(opts...)
	check(err)
	out := bufio.NewWriterSize(os.Stdout, 1<<16)
	for count > 0 {
		fetches := client.PollFetches(context.Background())
		check(fetches.Err())
		fetches.EachRecord(func(record *kgo.Record) {
			if *keyed {
				out.Write(record.Key)
				out.WriteByte(' ')
			}
			out.Write(record.Value)
			out.WriteByte('\n')
			count--
		})
	}
	check(out.Flush())
}

func main() {
	flag.Parse()
	opts, topic := []kgo.Opt{kgo.SeedBrokers(flag.Arg(1))}, flag.Arg(2)
	count, err := strconv.Atoi(flag.Arg(3))
	check(err)
	if *ca != "" {
		pem, err := os.ReadFile(*ca)
		check(err)
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(pem)
		opts = append(opts, kgo.DialTLSConfig(&tls.Config{RootCAs: roots}))
	}
	if flag.Arg(0) == "produce" {
		produce(append(opts, kgo.DefaultProduceTopic(topic)))
	} else {
		consume(count, append(opts, kgo.ConsumeTopics(topic)))
	}
}
