// Package discovery tells clients which versions of Akash's modules a node serves.
package discovery

import "context"

// NodeVersion is the release of Akash's node that this chain models.
const NodeVersion = "v2.1.0"

// Server answers as the real node does, so it also names modules that this chain leaves out.
type Server struct{ ChainID string }

// GetInfo returns the versions, newest first. Old clients read only client_info, which has the oldest.
func (s Server) GetInfo(context.Context, *GetInfoRequest) (*GetInfoResponse, error) {
	modules := []ModuleVersion{
		{Module: "audit", Version: "v1"},
		{Module: "bme", Version: "v1"},
		{Module: "cert", Version: "v1"},
		{Module: "deployment", Version: "v1beta4"},
		{Module: "escrow", Version: "v1"},
		{Module: "market", Version: "v1beta5"},
		{Module: "oracle", Version: "v2"},
		{Module: "provider", Version: "v1beta4"},
		{Module: "take", Version: "v1"},
		{Module: "wasm", Version: "v1"},
	}
	return &GetInfoResponse{Info: &Akash{
		ClientInfo:        ClientInfo{ApiVersion: "v1beta3"},
		SupportedVersions: []VersionInfo{{ApiVersion: "v1beta4", Modules: modules}, {ApiVersion: "v1beta3", Modules: modules}},
		ChainId:           s.ChainID,
		NodeVersion:       NodeVersion,
	}}, nil
}
