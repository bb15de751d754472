package lnetctl

import (
	"context"

	"github.com/spf13/cobra"

	lnet "github.com/lnetd/lnetd"
	"github.com/lnetd/lnetd/internal/cli/cmdline"
	"github.com/lnetd/lnetd/internal/daemon/control"
)

func (a *app) statsCommand() *cobra.Command {
	return cmdline.Group("stats", "The node's counters",
		cmdline.ShowCommand("Print the node's counters", func(cmd *cobra.Command, _ int) error { return a.showStats(cmd.Context()) }),
		cmdline.Action("reset", "Zero the counters of the node, its interfaces and its peers", func(ctx context.Context) error {
			_, err := cmdline.Ask(ctx, a.App, control.ResetStats, struct{}{})
			return err
		}))
}

// failureClasses are in lnetctl's order.
var failureClasses = []lnet.Failure{
	lnet.LocalInterrupt, lnet.LocalDropped, lnet.LocalAborted, lnet.LocalNoRoute, lnet.LocalTimeout, lnet.LocalError,
	lnet.RemoteDropped, lnet.RemoteError, lnet.RemoteTimeout, lnet.NetworkTimeout,
}

func (a *app) showStats(ctx context.Context) error {
	s, err := cmdline.Ask(ctx, a.App, control.Stats, struct{}{})
	if err != nil {
		return err
	}
	fields := []entry{
		scalar("msgs_alloc", s.Messages), scalar("msgs_max", s.MaxMessages), scalar("rst_alloc", s.Awaiting), scalar("errors", s.ProtocolErrors()),
		scalar("send_count", s.Sent.Total()), scalar("resend_count", s.Resends), scalar("response_timeout_count", s.ResponseTimeouts),
	}
	for _, class := range failureClasses {
		fields = append(fields, scalar(string(class)+"_count", s.Failures[class]))
	}
	if a.layout() == layout217 {
		fields = append(fields, scalar("failed_resends", s.FailedResends), scalar("successful_resends", s.SuccessfulResends))
	}
	fields = append(fields, scalar("recv_count", s.Received.Total()), scalar("route_count", s.Routed), scalar("drop_count", s.Dropped.Total()),
		scalar("send_length", s.SentBytes), scalar("recv_length", s.ReceivedBytes), scalar("route_length", s.RoutedBytes), scalar("drop_length", s.DroppedBytes))
	cmdline.Present(a.App, classic.render(mapping("statistics", fields...)), s)
	return nil
}
