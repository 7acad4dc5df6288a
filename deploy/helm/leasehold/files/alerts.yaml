groups:
  - name: leasehold
    rules:
      - alert: LeaseholdHasNoLeader
        expr: absent(leasehold_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica leads. Tenants keep running, but nothing is deployed or repaired.
          description: Read the daemon's log, and run `leasehold doctor`.
      - alert: LeaseholdCannotSeeTheCluster
        expr: leasehold_watch_broken{feature="leases"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The watch of {{ $labels.resource }} is failing, so this replica does not lead and is not ready.
          description: "`leasehold status` gives the cause. `leasehold doctor` checks the permissions."
      - alert: LeaseholdIsDegraded
        expr: max by (resource, feature) (leasehold_watch_broken{feature!="leases"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The watch of {{ $labels.resource }} is failing, which disables {{ $labels.feature }}. All else works.
          description: "`leasehold status` says what is disabled, and why."
      - alert: LeaseholdCannotStoreCommands
        expr: sum by (reason) (increase(leasehold_failed_writes_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Manifests or commands could not be stored: {{ $labels.reason }}."
          description: The daemon's log has the cause. Check the quota of the manifests namespace.
      - alert: LeaseholdChainQueriesFail
        expr: sum(rate(leasehold_chain_errors_total{query="lease"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The chain does not say whether some leases have ended, so they may run unpaid.
          description: The daemon's log has the node's answer.
      - alert: LeaseholdReconcilesFail
        expr: sum(rate(leasehold_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The API server keeps refusing a lease's objects.
          description: The lease's message in `leasehold status -o json` has the error.
      - alert: LeaseholdQueueIsLong
        expr: max(leasehold_queue_depth) > 100
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Leases wait to be reconciled.
          description: Check the API server's load, and kube-api-concurrency.
      - alert: LeaseholdLeasesHaveNoRecord
        expr: max by (state) (leasehold_leases{state=~"Unrecorded|Unreadable"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} leases are {{ $labels.state }}, and are left as they are."
          description: "`leasehold status ID` says what to do."
      - alert: LeaseholdCapacityDeficit
        expr: min by (resource) (leasehold_capacity{figure="free"}) < 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: More {{ $labels.resource }} is sold than the nodes have.
          description: "`leasehold capacity` shows where. A node may be down, or a commit level was lowered."
      - alert: LeaseholdTuningIsHalted
        expr: max(leasehold_tuning{state="Halted"}) > 0
        labels: {severity: warning}
        annotations:
          summary: A change of commit levels has stopped at a lease that it may have hurt.
          description: "`leasehold tune status` gives the reason. Abort or resume it."
      - alert: LeaseholdCannotReadTheChain
        expr: min(leasehold_chain_unreadable) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: No node gives this provider's leases. Closed ones are not removed, and tenants may be turned away.
          description: "`leasehold doctor` says what the nodes answer."
      - alert: LeaseholdKeepsEndedLeases
        expr: max(leasehold_chain_leases_kept) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} leases have ended on chain and still run."
          description: Check chain-maintenance and chain-max-removals.
      - alert: LeaseholdLeasesAreUnhealthy
        expr: max(leasehold_unhealthy_leases) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} leases have not been ready for a long time."
          description: "`leasehold status` marks them."
      - alert: LeaseholdMarketIsHeldUp
        expr: max(leasehold_market_problems) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Bids, withdrawals or closes do not go out.
          description: "`leasehold market status` says why. The wallet may be empty."
      - alert: LeaseholdBalanceIsLow
        expr: max by (denom) (leasehold_market_funds{figure="balance"}) < 2 * max by (denom) (leasehold_market_funds{figure="needed"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The wallet has {{ $value }}{{ $labels.denom }}, which is less than twice what a bid needs.
          description: "Send it AKT, run `leasehold market burn`, or set burn-max-per-day. With none, withdrawals and closes stop too."
      - alert: LeaseholdCertificateEndsSoon
        expr: (min by (certificate) (leasehold_gateway_certificate_expiry_timestamp_seconds > 0) - time()) / 86400 < 14
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The gateway's {{ $labels.certificate }} certificate ends in {{ $value | printf "%.0f" }} days.
          description: "For the one on chain, turn publish-certificate on. If the daemon renews it already, its log says why it has not."
      - alert: LeaseholdUpkeepFails
        expr: max by (task) (leasehold_upkeep_failing and on (instance) leasehold_leader == 1) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The daemon cannot keep the provider up by itself: {{ $labels.task }}."
          description: The leader's log has the cause.
      - alert: LeaseholdRunsBesideTheGoProvider
        expr: max(leasehold_go_provider_pods) > 0
        labels: {severity: critical}
        annotations:
          summary: The Go provider or one of its operators runs again, perhaps after a `helm upgrade` of its chart.
          description: "`leasehold doctor` prints the commands that stop it."
