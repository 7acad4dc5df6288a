// The operator API's stubs, which `scripts/go-example` generates here. No registry has this module.
module leasehold.dev/api

go 1.25.0
