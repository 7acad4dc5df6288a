package control

import (
	"net/http"
	"slices"
	"sync"
	"time"
)

// timeLayout is RFC 3339 with all nine digits of the nanoseconds.
const timeLayout = "2006-01-02T15:04:05.000000000Z07:00"

// Request is a REST request that the node has answered.
type Request struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	Query  string `json:"query"`
	Status int    `json:"status"`
	Micros int64  `json:"micros"`
	At     string `json:"at"`
	// Height is the last committed one when the request arrived.
	Height int64 `json:"height"`
}

// requestLog keeps requests in the order of their arrival.
type requestLog struct {
	mutex sync.Mutex
	// requests includes those under way, whose status is still zero.
	requests []*Request
}

func (l *requestLog) begin(request *Request) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.requests = append(l.requests, request)
}

func (l *requestLog) finish(request *Request, status int, took time.Duration) {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	request.Status = status
	request.Micros = took.Microseconds()
}

func (l *requestLog) answered() []Request {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	copies := make([]Request, len(l.requests))
	for i, request := range l.requests {
		copies[i] = *request
	}
	return slices.DeleteFunc(copies, func(request Request) bool { return request.Status == 0 })
}

func (l *requestLog) clear() {
	l.mutex.Lock()
	defer l.mutex.Unlock()
	l.requests = nil
}

// reportingWriter reports the status before the reply leaves, so that a client finds its own request in the log.
type reportingWriter struct {
	http.ResponseWriter
	report   func(status int)
	reported bool
}

func (w *reportingWriter) WriteHeader(status int) {
	w.reported = true
	w.report(status)
	w.ResponseWriter.WriteHeader(status)
}

func (w *reportingWriter) Write(body []byte) (int, error) {
	if !w.reported {
		w.WriteHeader(http.StatusOK)
	}
	return w.ResponseWriter.Write(body)
}

// Record returns a handler that logs the requests to REST, but for those with the header X-Unrecorded: 1.
func (s *Server) Record(rest http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Unrecorded") == "1" {
			rest.ServeHTTP(w, r)
			return
		}
		arrived := time.Now()
		request := &Request{
			Method: r.Method,
			Path:   r.URL.Path,
			Query:  r.URL.RawQuery,
			At:     arrived.UTC().Format(timeLayout),
			Height: s.node.Height(),
		}
		s.requests.begin(request)
		report := func(status int) { s.requests.finish(request, status, time.Since(arrived)) }
		rest.ServeHTTP(&reportingWriter{ResponseWriter: w, report: report}, r)
	})
}
