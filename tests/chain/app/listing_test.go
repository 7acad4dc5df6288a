package app

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"math/big"
	"testing"

	storetypes "cosmossdk.io/store/types"
	"github.com/cosmos/cosmos-sdk/types/query"
	"github.com/stretchr/testify/require"

	"localchain/x/cert"
	"localchain/x/market"
)

// leaseDseqs follows the page keys to the end of a listing.
func (c *testChain) leaseDseqs(filters market.LeaseFilters, page query.PageRequest) (dseqs []uint64) {
	for {
		reply, err := c.market().Leases(c.ctx, &market.QueryLeasesRequest{Filters: filters, Pagination: &page})
		require.NoError(c, err)
		require.LessOrEqual(c, len(reply.Leases), int(page.Limit))
		for _, entry := range reply.Leases {
			dseqs = append(dseqs, entry.Lease.Id.Dseq)
		}
		if page.Key = reply.Pagination.NextKey; page.Key == nil {
			return dseqs
		}
	}
}

func TestPagesFollowTheChosenIndexInBothDirections(t *testing.T) {
	c := newChain(t)
	provider := c.provider("provider")
	for dseq := uint64(1); dseq <= 5; dseq++ {
		id := c.lease(c.bid(dseq, provider, "10"))
		if dseq%2 == 0 {
			c.run(&market.MsgCloseLease{Id: id})
		}
	}
	for _, test := range []struct {
		filters           market.LeaseFilters
		forward, backward []uint64
	}{
		{market.LeaseFilters{}, []uint64{1, 3, 5, 2, 4}, []uint64{4, 2, 5, 3, 1}},
		{market.LeaseFilters{State: "closed"}, []uint64{2, 4}, []uint64{4, 2}},
		{market.LeaseFilters{Owner: c.tenant}, []uint64{1, 2, 3, 4, 5}, []uint64{5, 4, 3, 2, 1}},
		{market.LeaseFilters{Provider: provider, State: "active"}, []uint64{1, 3, 5}, []uint64{5, 3, 1}},
	} {
		for limit := uint64(1); limit <= 3; limit++ {
			require.Equal(t, test.forward, c.leaseDseqs(test.filters, query.PageRequest{Limit: limit}))
			require.Equal(t, test.backward, c.leaseDseqs(test.filters, query.PageRequest{Limit: limit, Reverse: true}))
		}
	}
	_, err := c.market().Leases(c.ctx, &market.QueryLeasesRequest{Pagination: &query.PageRequest{Key: []byte("made up")}})
	require.ErrorContains(t, err, "invalid checksum")
}

func TestOnlyAFilterByProviderReadsItsWholeHistory(t *testing.T) {
	c := newChain(t)
	provider := c.provider("provider")
	c.lease(c.bid(100, provider, "10"))
	cost := func(filters market.LeaseFilters) uint64 {
		c.ctx = c.ctx.WithGasMeter(storetypes.NewInfiniteGasMeter())
		require.Equal(t, []uint64{100}, c.leaseDseqs(filters, query.PageRequest{Limit: 1}))
		return c.ctx.GasMeter().GasConsumed()
	}
	byState := market.LeaseFilters{State: "active"}
	byProvider := market.LeaseFilters{State: "active", Provider: provider}
	before := cost(byState)

	const history = 300
	require.NoError(t, c.app.market.AddPastLeases(c.ctx, provider, history))
	require.Equal(t, before, cost(byState))
	require.Greater(t, cost(byProvider), history*storetypes.KVGasConfig().ReadCostFlat)
}

func certificate(t *testing.T, owner, commonName string, serial int64) *cert.MsgCreateCertificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	template := &x509.Certificate{SerialNumber: big.NewInt(serial), Subject: pkix.Name{CommonName: commonName}}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	require.NoError(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	require.NoError(t, err)
	return &cert.MsgCreateCertificate{
		Owner:  owner,
		Cert:   pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		Pubkey: pem.EncodeToMemory(&pem.Block{Type: "EC PUBLIC KEY", Bytes: public}),
	}
}

func TestCertificatesAreListedByStateAndThenBySerial(t *testing.T) {
	c := newChain(t)
	for _, serial := range []int64{300, 9, 20, 1} {
		c.run(certificate(t, c.tenant, c.tenant, serial))
	}
	c.run(&cert.MsgRevokeCertificate{Id: cert.ID{Owner: c.tenant, Serial: "1"}})
	c.refuses(certificate(t, c.tenant, c.tenant, 1), "certificate exists")
	c.refuses(certificate(t, c.tenant, c.account("other"), 2), "invalid certificate value: CommonName does not match owner")

	serials := func(filter cert.CertificateFilter, page query.PageRequest) (found []string) {
		for {
			request := &cert.QueryCertificatesRequest{Filter: filter, Pagination: &page}
			reply, err := cert.Keeper{Store: c.app.stores[cert.Name]}.Certificates(c.ctx, request)
			require.NoError(t, err)
			for _, entry := range reply.Certificates {
				found = append(found, entry.Serial)
			}
			if page.Key = reply.Pagination.NextKey; page.Key == nil {
				return found
			}
		}
	}
	owned := cert.CertificateFilter{Owner: c.tenant}
	require.Equal(t, []string{"9", "20", "300", "1"}, serials(owned, query.PageRequest{Limit: 2}))
	require.Equal(t, []string{"300", "20", "9", "1"}, serials(owned, query.PageRequest{Limit: 2, Reverse: true}))
	require.Equal(t, []string{"20"}, serials(cert.CertificateFilter{Owner: c.tenant, Serial: "20"}, query.PageRequest{}))
}
