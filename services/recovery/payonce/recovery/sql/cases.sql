-- name: lock
select snapshot::text from cases where case_id = any(%(ids)s::uuid[]) order by case_id for update

-- name: lock_for_payments
select snapshot::text from cases where payment_id = any(%(ids)s::uuid[]) order by case_id for update

-- name: histories
select payment_id::text, history::text from processor.payment_view where payment_id = any(%(ids)s::uuid[])

-- name: store
insert into cases (
    case_id, version, payment_id, payment_version, payment_status, status, reason, provider, merchant_id, kind,
    currency, amount_minor, owner, proposed_by, opened_at, snapshot
)
select distinct on ("caseId")
       "caseId", version, "paymentId", "paymentVersion", "paymentStatus", status, reason, provider, "merchantId",
       kind, currency, "amountMinor", owner,
       case when proposal ->> 'approvedBy' is null then proposal ->> 'proposedBy' end, "openedAt", snapshot
from jsonb_array_elements(%(cases)s::jsonb) as snapshot,
     jsonb_to_record(snapshot) as "case" (
         "caseId" uuid, version int, "paymentId" uuid, "paymentVersion" int, "paymentStatus" text, status text,
         reason text, provider text, "merchantId" text, kind text, currency text, "amountMinor" bigint,
         owner text, proposal jsonb, "openedAt" timestamptz
     )
order by "caseId", version desc
on conflict (case_id) do update set
    version = excluded.version, payment_version = excluded.payment_version,
    payment_status = excluded.payment_status, status = excluded.status, reason = excluded.reason,
    owner = excluded.owner, proposed_by = excluded.proposed_by, snapshot = excluded.snapshot
where excluded.version > cases.version

-- name: get
select snapshot::text from cases where case_id = %(case_id)s

-- name: matching
-- This is not run alone. The three queries below select from it.
select * from cases
where (%(status)s::text is null or status = %(status)s)
  and (%(payment_id)s::uuid is null or payment_id = %(payment_id)s)
  and (%(reason)s::text is null or reason = %(reason)s)
  and (%(provider)s::text is null or provider = %(provider)s)
  and (%(merchant_id)s::text is null or merchant_id = %(merchant_id)s)
  and (%(kind)s::text is null or kind = %(kind)s)
  and (%(currency)s::text is null or currency = %(currency)s)
  and (%(owner)s::text is null or owner = %(owner)s)
  and (%(unassigned)s::boolean is null or (owner is null) = %(unassigned)s)
  and (%(awaiting_approval)s::boolean is null or (proposed_by is not null) = %(awaiting_approval)s)
  and opened_at >= coalesce(%(opened_from)s::timestamptz, '-infinity')
  and opened_at < coalesce(%(opened_to)s::timestamptz, 'infinity')
  and amount_minor >= coalesce(%(min_amount_minor)s::bigint, 0)

-- name: page
-- Snapshots are cast to text after the limit. Otherwise the sort would decompress every matching snapshot.
select snapshot::text from (
    select snapshot, opened_at, case_id from matching
    where %(after_id)s::uuid is null or (opened_at, case_id) > (%(after_at)s::timestamptz, %(after_id)s)
    order by opened_at, case_id limit %(limit)s
) as page order by opened_at, case_id

-- name: tally
select reason, currency, count(*), sum(amount_minor) as amount_minor, min(opened_at) as oldest_opened_at
from matching group by reason, currency order by count(*) desc, reason, currency

-- name: alike
select count(*), sum(amount_minor) as amount_minor, changed, jsonb_object_agg(case_id, version) as selection,
       (select snapshot::text from cases where case_id = min(chosen.case_id::text)::uuid) as example
from (
    select *, coalesce((%(seen)s::jsonb ->> case_id::text)::int <> version, false) as changed from matching
    where %(seen)s::jsonb is null or case_id = any(%(ids)s::uuid[])
    order by opened_at, case_id limit %(limit)s
) as chosen, jsonb_to_record(snapshot) as facts (outcomes jsonb, proposal jsonb, "unansweredClaim" text)
group by changed, status, reason, kind, currency, outcomes, proposal, "unansweredClaim" is null
order by count(*) desc, reason
