// Package escrowid names escrow accounts and payments.
package escrowid

// Key returns the account's name in the store, such as deployment/OWNER/DSEQ.
func (id Account) Key() string {
	return id.Scope.String() + "/" + id.Xid
}

// Key returns the payment's name in the store, such as deployment/OWNER/DSEQ/GSEQ/OSEQ/PROVIDER.
func (id Payment) Key() string {
	return id.Aid.Key() + "/" + id.Xid
}
