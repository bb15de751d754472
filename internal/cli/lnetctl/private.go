package lnetctl

import (
	"slices"

	"github.com/lnetd/lnetd/internal/config"
	"github.com/lnetd/lnetd/lnd/o2ib"
	"github.com/lnetd/lnetd/lnd/tcp"
)

// An export has what lnetctl would refuse in comments, which lnetd reads back. Defaults are left out.

func private(e entry) entry {
	e.key = config.Private + e.key
	return e
}

func (l layout) privateGlobals(s *config.Summary) (fields []entry) {
	defaults, names := config.Defaults(), config.OtherSettings()
	defaults["accept_port_bulk"] = s.Settings["accept_port"]
	if l == layout215 {
		names = append(names, "max_recovery_ping_interval")
	}
	for _, name := range names {
		if value, known := s.Settings[name]; known && value != defaults[name] {
			fields = append(fields, private(scalar(name, value)))
		}
	}
	if !slices.Contains([]string{"", tcp.AcceptSecure.String()}, s.Accept) {
		fields = append(fields, private(scalar("accept", s.Accept)))
	}
	if s.Allow != "" {
		fields = append(fields, private(quoted("allow", s.Allow)))
	}
	return fields
}

func (l layout) privateTunables(v *interfaceView) (fields []entry) {
	if l == layout215 && v.hasOwnTimeout() {
		fields = append(fields, private(scalar("timeout", v.Tunables["timeout"])))
	}
	if tos := v.Tunables["tos"]; l == layout215 && tos >= 0 {
		fields = append(fields, private(scalar("tos", tos)))
	}
	if keys := o2ib.KeyMode(v.Tunables["keys"]); keys != o2ib.KeysAuto {
		fields = append(fields, private(scalar("keys", keys)))
	}
	if v.Tunables["shared_receives"] != 0 {
		fields = append(fields, private(scalar("shared_receives", 1)))
	}
	return fields
}
