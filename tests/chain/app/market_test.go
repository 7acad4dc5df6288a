package app

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"localchain/x/audit"
	"localchain/x/base"
	"localchain/x/market"
)

const decommission = market.LeaseClosedReason_lease_closed_reason_decommission

func TestAnOrderIsFullAfter21BidsEvenIfTheyAreClosed(t *testing.T) {
	c := newChain(t)
	c.run(c.deployment(100))
	for i := range 21 {
		bid := c.bid(100, c.provider(fmt.Sprint("provider ", i)), "10")
		c.run(bid)
		c.run(&market.MsgCloseBid{Id: bid.Id, Reason: decommission})
	}
	c.refuses(c.bid(100, c.provider("late"), "10"), "invalid bid: too many existing bids (20)")
}

func TestALeaseEndsOnlyTheFirstLosingBid(t *testing.T) {
	c := newChain(t)
	c.run(c.deployment(100))
	var bid *market.MsgCreateBid
	for i := range 4 {
		bid = c.bid(100, c.provider(fmt.Sprint("provider ", i)), "10")
		c.run(bid)
	}
	c.run(&market.MsgCreateLease{BidId: bid.Id})
	require.Equal(t, map[market.Bid_State]int{market.Bid_active: 1, market.Bid_lost: 1, market.Bid_open: 2}, c.bidStates())
}

func TestABidNeedsAuditedAttributesAndCapabilities(t *testing.T) {
	c := newChain(t)
	auditor := c.account("auditor")
	region := []base.Attribute{{Key: "region", Value: "west"}}
	order := c.deployment(100)
	order.Groups[0].Requirements = base.PlacementRequirements{Attributes: region, SignedBy: base.SignedBy{AnyOf: []string{auditor}}}
	order.Groups[0].Resources[0].Resource.Storage[0].Attributes = []base.Attribute{{Key: "class", Value: "beta2"}}
	c.run(order)

	plain := c.provider("plain", region[0])
	capable := c.provider("capable", base.Attribute{Key: "capabilities/storage/1/class", Value: "beta2"})
	c.refuses(c.bid(100, plain, "10"), "attribute mismatch")
	for _, owner := range []string{plain, capable} {
		c.run(&audit.MsgSignProviderAttributes{Owner: owner, Auditor: auditor, Attributes: region})
	}
	c.refuses(c.bid(100, plain, "10"), "capabilities mismatch")
	c.refuses(c.bid(100, capable, "1000001"), "bid price is invalid")
	c.run(c.bid(100, capable, "10"))
}

func TestAProviderMustGiveTheNoticeThatItOffered(t *testing.T) {
	c := newChain(t)
	window := 5 * time.Second
	bid := c.bid(100, c.provider("provider"), "10")
	bid.ReclamationWindow = &window
	id := c.lease(bid)
	closing := &market.MsgCloseBid{Id: bid.Id, Reason: decommission}

	c.refuses(closing, "reclamation not started; call MsgLeaseStartReclaim first")
	c.run(&market.MsgLeaseStartReclaim{Id: id, Reason: decommission})
	c.pass(4)
	c.refuses(closing, "reclamation window has not elapsed")
	c.pass(1)
	c.run(closing)
	require.Equal(t, decommission, c.leaseNow(id).Lease.Reason)
}
