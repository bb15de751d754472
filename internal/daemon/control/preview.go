package control

import (
	"context"

	"github.com/lnetd/lnetd/internal/config"
)

// PreviewImport says what [Import] would change, and changes nothing.
const PreviewImport Endpoint[ImportRequest, Preview] = "/v1/import/preview"

// Preview has a phrase for each change, unless the report has errors.
type Preview struct {
	config.Report
	Changes []string `json:"changes"`
}

func (r ImportRequest) read() config.Change {
	document, report := config.Read(config.SystemLookup(), r.Files...)
	return config.Change{Verb: r.Verb, Document: document, Reading: report}
}

func (a *Admin) preview(_ context.Context, r ImportRequest) (Preview, error) {
	change := r.read()
	host, err := a.Host()
	if err != nil {
		return Preview{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	before := config.State{Node: a.node.Settings(), Kept: a.kept}
	before.Node.Peers, before.Learned = a.peerConfigs()
	after := before
	report := after.Apply(change, host)
	return Preview{report, after.Differences(&before, host)}, nil
}
