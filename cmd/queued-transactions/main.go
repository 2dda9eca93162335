// Queued-transactions is an example of a request that is worked exactly once at
// another site, and answered exactly once, whatever crashes on the way. It uses
// only amqp091-go, keeps no state of its own, and runs on the network in
// configs/queued-transactions.toml. docs/reference/transactions.md walks through it.
package main

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const retryDelay = 100 * time.Millisecond

const usage = `Usage: queued-transactions [flags] ROLE URL

Roles:
  ask      at the shop: enqueue the requests that it has not yet accepted, then exit
  work     at the bank: dequeue a request, book it and enqueue the reply, in one transaction
  collect  at the shop: dequeue a reply and file it, in one transaction

Flags:
`

func main() {
	flags := flag.NewFlagSet("queued-transactions", flag.ExitOnError)
	count := flags.Int64("count", 10, "the number of the last request to ask")
	producer := flags.String("producer", "till-1", "the asker's producer id")
	stepwise := flags.Bool("step", false, "wait for Enter after each step, which leaves time to kill something")
	flags.Usage = func() {
		fmt.Fprint(flags.Output(), usage)
		flags.PrintDefaults()
	}
	_ = flags.Parse(os.Args[1:]) // it exits on an error

	keyboard := bufio.NewScanner(os.Stdin)
	report := func(step, request string) {
		fmt.Println(step, request)
		if *stepwise {
			keyboard.Scan()
		}
	}
	role := map[string]func(*amqp.Channel) error{
		"ask":     func(channel *amqp.Channel) error { return ask(channel, *producer, *count, report) },
		"work":    func(channel *amqp.Channel) error { return serve(channel, "requests", book, report) },
		"collect": func(channel *amqp.Channel) error { return serve(channel, "replies", file, report) },
	}[flags.Arg(0)]
	if _, err := amqp.ParseURI(flags.Arg(1)); role == nil || err != nil || flags.NArg() != 2 {
		flags.Usage()
		os.Exit(2)
	}
	if err := persist(flags.Arg(1), role); err != nil {
		log.Fatal(err)
	}
}

// persist starts a role again after each broken connection. That is all the recovery there is.
func persist(url string, role func(*amqp.Channel) error) error {
	for logged := ""; ; time.Sleep(retryDelay) {
		err := attempt(url, role)
		var refusal *amqp.Error
		// The client library reports a broker that dies during the login as a refusal too, but not as the server's.
		if err == nil || errors.As(err, &refusal) && refusal.Server && (refusal.Code == amqp.NotFound || refusal.Code == amqp.AccessRefused) {
			return err
		}
		if err.Error() != logged {
			logged = err.Error()
			log.Printf("%v; trying again", err)
		}
	}
}

func attempt(url string, role func(*amqp.Channel) error) error {
	connection, err := amqp.Dial(url)
	if err != nil {
		return err
	}
	defer connection.Close()
	channel, err := connection.Channel()
	if err != nil {
		return err
	}
	return role(channel)
}
