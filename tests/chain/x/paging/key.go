package paging

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
)

// ErrInvalidKey is the error for a page key that no listing gave out.
var ErrInvalidKey = errors.New("pagination: invalid key")

// Key is the content of a page key. It is sent as a CRC-32, and then each field after its length.
type Key struct {
	// States are the states that are still to be listed.
	States []byte
	// Prefix is the store prefix or the state that was being listed.
	Prefix []byte
	// Record is the key of the next page's first record.
	Record []byte
	// Marker, if there is one, says which index is being walked.
	Marker []byte
}

// Encode returns the key as clients see it.
func (k Key) Encode() []byte {
	fields := [][]byte{k.States, k.Prefix, k.Record}
	if len(k.Marker) > 0 {
		fields = append(fields, k.Marker)
	}
	var body []byte
	for _, field := range fields {
		body = append(body, byte(len(field)))
		body = append(body, field...)
	}
	return append(binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(body)), body...)
}

// DecodeKey reads a key that a client sent.
func DecodeKey(encoded []byte) (Key, error) {
	if len(encoded) < 5 {
		return Key{}, fmt.Errorf("%w: invalid key length", ErrInvalidKey)
	}
	body := encoded[4:]
	if claimed, actual := binary.BigEndian.Uint32(encoded), crc32.ChecksumIEEE(body); claimed != actual {
		return Key{}, fmt.Errorf("%w: invalid checksum, 0x%08x != 0x%08x", ErrInvalidKey, claimed, actual)
	}
	var fields [][]byte
	for len(body) > 0 && int(body[0]) < len(body) {
		end := 1 + int(body[0])
		fields = append(fields, body[1:end])
		body = body[end:]
	}
	if len(body) > 0 || len(fields) < 3 || len(fields) > 4 || len(fields[0]) == 0 {
		return Key{}, fmt.Errorf("%w: invalid state length", ErrInvalidKey)
	}
	key := Key{States: fields[0], Prefix: fields[1], Record: fields[2]}
	if len(fields) == 4 {
		key.Marker = fields[3]
	}
	return key, nil
}
