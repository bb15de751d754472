package check_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/lnetd/lnetd/check"
)

// A pre-flight test before a mount.
func ExampleRun() {
	results, err := check.Run(context.Background(), []string{"192.0.2.1@o2ib:192.0.2.2@o2ib:/scratch"}, check.Options{Timeout: 5 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	for _, r := range results {
		if !r.OK && !r.Optional {
			fmt.Printf("%s: %v at %s: %s; %s\n", r.NID, r.Verdict, r.Stage, r.Cause, r.Advice)
		}
	}
	fmt.Println(check.Sum(results))
}
