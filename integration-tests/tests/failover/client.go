// Does what the clients in clients.py do, with amqp091-go.
//
//	client PORT FROM TO
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func main() {
	port, source, target := os.Args[1], os.Args[2], os.Args[3]
	channel := must(must(amqp.Dial("amqp://127.0.0.1:" + port)).Channel())
	must(0, channel.Confirm(false))
	must(0, channel.Qos(10, 0, false))
	go consume(must(channel.Consume("$queue/"+source, "", false, false, false, false, nil)))

	for number := 0; ; number++ {
		job := amqp.Publishing{Body: []byte(fmt.Sprint(number))}
		sent := must(channel.PublishWithDeferredConfirmWithContext(context.Background(), "", "$queue/"+target, false, false, job))
		if !sent.Wait() {
			log.Fatal("a publish is refused")
		}
		fmt.Println("confirmed", number)
		time.Sleep(5 * time.Millisecond)
	}
}

func consume(jobs <-chan amqp.Delivery) {
	var held amqp.Delivery
	for job := range jobs {
		fmt.Println("received", string(job.Body))
		if held.Body != nil {
			must(0, held.Ack(false))
		}
		held = job
	}
	log.Fatal("the consumer has ended")
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
