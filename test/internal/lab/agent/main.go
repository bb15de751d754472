// Command agent runs in a lab guest, and serves the host on a virtio port.
package main

import (
	"log"
	"net/rpc"
	"os"

	"github.com/lnetd/lnetd/test/internal/lab/remote"
)

func main() {
	port, err := os.OpenFile(os.Args[1], os.O_RDWR, 0)
	if err == nil {
		err = rpc.Register(remote.NewAgent())
	}
	if err != nil {
		log.Fatal(err)
	}
	rpc.ServeConn(port)
}
