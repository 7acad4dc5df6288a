package cluster

import (
	"context"
	"fmt"
	"iter"

	"google.golang.org/grpc/codes"
	operatorv1 "leasehold.dev/api/operator/v1"
)

// ServiceStatus is the replica counts and the hosts of one service.
type ServiceStatus struct {
	Name               string   `json:"name"`
	Available          uint32   `json:"available"`
	Total              uint32   `json:"total"`
	Ready              uint32   `json:"ready"`
	Updated            uint32   `json:"updated"`
	ObservedGeneration uint32   `json:"observedGeneration"`
	URIs               []string `json:"uris"`
}

// ForwardedPort is a container's port that is published on a node port.
type ForwardedPort struct {
	Host         string `json:"host"`
	Port         uint32 `json:"port"`
	ExternalPort uint32 `json:"externalPort"`
	Proto        string `json:"proto"`
}

// Event is a Kubernetes Event in a lease's namespace.
type Event struct {
	Time    string `json:"time"`
	Type    string `json:"type"`
	Reason  string `json:"reason"`
	Object  string `json:"object"`
	Message string `json:"message"`
}

// LogLine is one line of a pod's output.
type LogLine struct{ Service, Pod, Line string }

// LeaseStatus returns the status of each of a lease's services, by name.
func (c *Client) LeaseStatus(ctx context.Context, lease string) (map[string]ServiceStatus, error) {
	reply, err := c.operator.Status(ctx, &operatorv1.LeaseRequest{Lease: lease})
	services := map[string]ServiceStatus{}
	for _, s := range reply.GetServices() {
		uris := append([]string{}, s.Uris...)
		services[s.Name] = ServiceStatus{s.Name, s.Available, s.Replicas, s.Ready, s.Updated, s.ObservedGeneration, uris}
	}
	return services, decodeError(err)
}

// ServiceStatus returns the status of one service, or ErrNoSuchService.
func (c *Client) ServiceStatus(ctx context.Context, lease, name string) (ServiceStatus, error) {
	services, err := c.LeaseStatus(ctx, lease)
	service, found := services[name]
	if err == nil && !found {
		err = &Error{Code: codes.NotFound, Reason: ErrNoSuchService, Message: fmt.Sprintf("the lease has no service %q", name)}
	}
	return service, err
}

// ForwardedPortStatus returns the node ports of each service that has any.
func (c *Client) ForwardedPortStatus(ctx context.Context, lease string) (map[string][]ForwardedPort, error) {
	reply, err := c.operator.Status(ctx, &operatorv1.LeaseRequest{Lease: lease})
	ports := map[string][]ForwardedPort{}
	for _, s := range reply.GetServices() {
		for _, p := range s.ForwardedPorts {
			ports[s.Name] = append(ports[s.Name], ForwardedPort{p.Host, p.Port, p.ExternalPort, p.Protocol})
		}
	}
	return ports, decodeError(err)
}

// LeaseEvents yields a lease's events, oldest first.
func (c *Client) LeaseEvents(ctx context.Context, lease string, follow bool) iter.Seq2[Event, error] {
	request := &operatorv1.EventsRequest{Lease: lease, Follow: follow}
	return receive(ctx, c.operator.Events, request, func(e *operatorv1.Event) Event {
		return Event{e.Time, e.Type, e.Reason, e.Object, e.Message}
	})
}

// LeaseLogs yields the output of the given services, or of all. If tail is set, each pod starts with that many lines.
func (c *Client) LeaseLogs(ctx context.Context, lease string, services []string, follow bool, tail *uint32) iter.Seq2[LogLine, error] {
	request := &operatorv1.LogsRequest{Lease: lease, Services: services, Follow: follow, Tail: tail}
	return receive(ctx, c.operator.Logs, request, func(l *operatorv1.LogLine) LogLine {
		return LogLine{l.Service, l.Pod, l.Line}
	})
}
