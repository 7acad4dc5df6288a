package main

import (
	"cmp"
	"encoding/json"
	"io"
	"net"
	"net/http"

	"google.golang.org/grpc/codes"
	"leasehold.dev/examples/go/cluster"
)

const maxBodyBytes = 8 << 20

var httpStatuses = map[codes.Code]int{
	codes.InvalidArgument:    http.StatusBadRequest,
	codes.NotFound:           http.StatusNotFound,
	codes.FailedPrecondition: http.StatusConflict,
	codes.ResourceExhausted:  http.StatusTooManyRequests,
	codes.PermissionDenied:   http.StatusForbidden,
	codes.Unavailable:        http.StatusServiceUnavailable,
}

// object is a JSON object in a reply.
type object = map[string]any

// serveJSON makes a handler of a route, which returns the reply or an error.
func serveJSON(route func(request) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		if err != nil {
			writeError(w, invalid("the body", err))
			return
		}
		query := r.URL.Query()
		reply, err := route(request{r.Context(), query.Get("lease"), query, body})
		if err != nil {
			writeError(w, err)
			return
		}
		writeJSON(w, http.StatusOK, reply)
	}
}

func invalid(what string, err error) error {
	return &cluster.Error{Code: codes.InvalidArgument, Reason: cluster.ErrInvalid, Message: what + ": " + err.Error()}
}

func writeError(w http.ResponseWriter, err error) {
	failure := cluster.AsError(err)
	lines := []uint32{}
	for _, diagnostic := range failure.Diagnostics {
		lines = append(lines, diagnostic.Line)
	}
	reply := object{"code": failure.Code.String(), "reason": failure.Reason, "message": failure.Message, "lines": lines}
	writeJSON(w, cmp.Or(httpStatuses[failure.Code], http.StatusBadGateway), reply)
}

func writeJSON(w http.ResponseWriter, status int, reply any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(reply)
}

// localOnly refuses what a web page could make a browser on this machine send.
func localOnly(next http.Handler) http.Handler {
	origins := http.NewCrossOriginProtection()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback(r.Host) || origins.Check(r) != nil {
			writeError(w, &cluster.Error{Code: codes.PermissionDenied, Message: "only programs on this machine are served"})
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isLoopback says whether an address is HOST:PORT on a loopback interface.
func isLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	return host == "localhost" || net.ParseIP(host).IsLoopback()
}
