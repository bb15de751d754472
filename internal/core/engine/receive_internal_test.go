package engine

import "github.com/lnetd/lnetd/lnd"

// ReceiverWithoutLink returns what an interface gives a peer that connects while the peer table is full.
func ReceiverWithoutLink(host lnd.Host) lnd.Receiver { return host.(*LocalNI).linkless }
