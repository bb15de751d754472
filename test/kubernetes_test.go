package test

import (
	"os"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
)

// container is the part of a Kubernetes container that decides what its lnetd does.
type container struct {
	Args            []string
	Command         []string
	Env             []struct{ Name, Value string }
	ReadinessProbe  struct{ Exec struct{ Command []string } }     `yaml:"readinessProbe"`
	SecurityContext struct{ Capabilities struct{ Add []string } } `yaml:"securityContext"`
}

// firstContainer returns the one that the DaemonSet of a manifest starts first.
func firstContainer(t *testing.T, manifest string) container {
	t.Helper()
	var daemonSet struct {
		Spec struct {
			Template struct {
				Spec struct {
					InitContainers []container `yaml:"initContainers"`
					Containers     []container
				}
			}
		}
	}
	text, err := os.ReadFile("../deploy/kubernetes/" + manifest)
	must(t, err)
	must(t, yaml.Unmarshal(text, &daemonSet))
	pod := daemonSet.Spec.Template.Spec
	return append(pod.InitContainers, pod.Containers...)[0]
}

// line returns the container's command, with only its capabilities and with its variables filled in.
func (c container) line() string {
	command := c.Command
	if command == nil {
		command = []string{"lnetd"} // the image's entry point
	}
	arguments := strings.Join(append(command, c.Args...), "' '")
	for _, variable := range c.Env {
		arguments = strings.ReplaceAll(arguments, "$("+variable.Name+")", variable.Value)
	}
	capabilities := strings.ToLower(strings.Join(c.SecurityContext.Capabilities.Add, ",+"))
	return "setpriv --no-new-privs --bounding-set -all,+" + capabilities + " '" + arguments + "'"
}

// testKubernetes runs the manifests' commands in sandboxes. There is no kubelet.
func testKubernetes(t *testing.T, dist string) {
	daemon, check := firstContainer(t, "daemonset.yaml"), firstContainer(t, "check-before-mount.yaml")
	client := newHub(t, "client", 3, dist)
	servers := []sandbox{client.addNode("mgs1", 1, dist), client.addNode("mgs2", 2, dist)}
	client.prints("! "+check.line(), "FAILED at connect")
	for _, server := range servers {
		probe := strings.Join(daemon.ReadinessProbe.Exec.Command, " ")
		server.sh("! " + probe)
		server.start(daemon.line())
		server.await(probe)
	}
	client.prints("! "+check.line(), "2 ok, 0 failed", "takes no request for an MGS") // TestInteropFileSystem has one
}
