package cluster

import (
	"cmp"
	"context"
	"errors"
	"io"

	operatorv1 "leasehold.dev/api/operator/v1"
)

// Command is a program to run in a service's pod. Each stream may be nil.
type Command struct {
	Service        string
	PodIndex       uint32
	Args           []string // The program and its arguments. No shell reads them.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	TTY            bool
	Resize         <-chan TerminalSize // Read until Stdin ends.
}

// TerminalSize is in characters.
type TerminalSize struct{ Width, Height uint32 }

// Exec runs a command and returns its exit code. A code other than 0 is no error.
// A read of Stdin that is waiting when the command ends goes on until it returns.
func (c *Client) Exec(ctx context.Context, lease string, command Command) (int, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stream, err := c.operator.Exec(ctx)
	if err != nil {
		return 0, decodeError(err)
	}
	// If the daemon refuses, Send says only io.EOF, and Recv has the reason.
	err = stream.Send(&operatorv1.ExecInput{Start: &operatorv1.ExecStart{
		Lease:    lease,
		Service:  command.Service,
		PodIndex: command.PodIndex,
		Command:  command.Args,
		Stdin:    command.Stdin != nil,
		Tty:      command.TTY,
	}})
	if err != nil && err != io.EOF {
		return 0, decodeError(err)
	}
	chunks := make(chan []byte)
	if command.Stdin != nil {
		go readChunks(ctx, cancel, command.Stdin, chunks)
	}
	go sendInput(ctx, stream, chunks, command.Resize)

	for {
		output, err := stream.Recv()
		if err == io.EOF {
			return 0, errors.New("the command's output ended without an exit code")
		} else if err != nil {
			return 0, cmp.Or(context.Cause(ctx), decodeError(err))
		}
		if err := errors.Join(write(command.Stdout, output.Stdout), write(command.Stderr, output.Stderr)); err != nil {
			return 0, err
		}
		if output.ExitCode != nil {
			return int(*output.ExitCode), nil
		}
	}
}

// readChunks closes chunks at the end of stdin. A failed read cancels the call instead, which Exec then reports.
func readChunks(ctx context.Context, cancel context.CancelCauseFunc, stdin io.Reader, chunks chan<- []byte) {
	for ctx.Err() == nil {
		chunk := make([]byte, 32<<10)
		n, err := stdin.Read(chunk)
		if n > 0 {
			select {
			case chunks <- chunk[:n]:
			case <-ctx.Done():
			}
		}
		if err == io.EOF {
			close(chunks)
			return
		} else if err != nil {
			cancel(err)
		}
	}
}

// sendInput sends both stdin and sizes, as a gRPC stream allows one sender at a time.
func sendInput(ctx context.Context, stream operatorv1.Operator_ExecClient, chunks <-chan []byte, sizes <-chan TerminalSize) {
	for err := error(nil); err == nil; {
		select {
		case chunk, open := <-chunks:
			if !open {
				stream.CloseSend()
				return
			}
			err = stream.Send(&operatorv1.ExecInput{Stdin: chunk})
		case size, open := <-sizes:
			if !open {
				sizes = nil
				continue
			}
			err = stream.Send(&operatorv1.ExecInput{Resize: &operatorv1.TerminalSize{Width: size.Width, Height: size.Height}})
		case <-ctx.Done():
			return
		}
	}
}

func write(to io.Writer, data []byte) (err error) {
	if to != nil && len(data) > 0 {
		_, err = to.Write(data)
	}
	return err
}
