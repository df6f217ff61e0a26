-- name: payment
select snapshot::text from processor.payment_view where payment_id = %(payment_id)s and merchant_id = %(merchant_id)s

-- name: payment_with_history
select snapshot, history from processor.payment_view
where payment_id = %(payment_id)s and merchant_id = %(merchant_id)s

-- name: payment_conflicts
select payment_id::text, batch_id::text, fields, at from processor.conflict_view
where payment_id = %(payment_id)s and merchant_id = %(merchant_id)s
order by at limit %(limit)s

-- name: refusals
-- Newest first. A request whose merchant could not be read is shown to whoever knows its id.
select letter from processor.refused_requests
where payment_id = %(payment_id)s and coalesce(merchant_id, %(merchant_id)s) = %(merchant_id)s
order by at desc limit %(limit)s

-- name: with_status
select merchant_id, payment_id::text from processor.payment_view
where payment_id = any(%(ids)s::uuid[]) and status = any(%(statuses)s::text[])

-- name: reference_holder
-- The request's own payment comes first, whatever its status: a retry after a crash is no second order.
select payment_id::text from processor.payment_view
where reference = %(reference)s and merchant_id = %(merchant_id)s and kind = 'collection'
  and (payment_id = %(own_id)s or status not in ('failed', 'cancelled'))
order by payment_id = %(own_id)s desc, created_at limit 1

-- name: refund_holder
-- The same, for the refunds of one collection.
select payment_id::text from processor.payment_view
where refund_of = %(original_id)s and merchant_id = %(merchant_id)s
  and (payment_id = %(own_id)s or status not in ('failed', 'cancelled'))
order by payment_id = %(own_id)s desc, created_at limit 1

-- name: payments
select snapshot::text from processor.payment_view
where merchant_id = %(merchant_id)s
  and (%(statuses)s::text[] is null or status = any(%(statuses)s::text[]))
  and (%(kind)s::text is null or kind = %(kind)s)
  and (%(wallet_id)s::text is null or wallet_id = %(wallet_id)s)
  and (%(batch_id)s::uuid is null or batch_id = %(batch_id)s)
  and (%(reference)s::text is null or reference = %(reference)s)
  and (%(refund_of)s::uuid is null or refund_of = %(refund_of)s)
  and (%(since)s::timestamptz is null or created_at >= %(since)s)
  and (%(until)s::timestamptz is null or created_at < %(until)s)
  and (%(after_id)s::uuid is null or (created_at, payment_id) < (%(after_time)s::timestamptz, %(after_id)s))
order by created_at desc, payment_id desc limit %(limit)s

-- name: batch_payments
select snapshot::text from processor.payment_view
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s
  and (%(statuses)s::text[] is null or status = any(%(statuses)s::text[]))
  and (%(after_id)s::uuid is null or payment_id > %(after_id)s)
order by payment_id limit %(limit)s

-- name: batch_figures
select currency, status, count(*), sum(amount_minor) as amount_minor from processor.payment_view
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s
group by currency, status

-- name: batch_conflicts
select payment_id::text, batch_id::text, fields, at, count(*) over () as in_all from processor.conflict_view
where batch_id = %(batch_id)s and merchant_id = %(merchant_id)s
order by at, payment_id limit %(limit)s

-- name: admitted
select payment_id::text from processor.payment_view
where payment_id = any(%(ids)s::uuid[]) and merchant_id = %(merchant_id)s
