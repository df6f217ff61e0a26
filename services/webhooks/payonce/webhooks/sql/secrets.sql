-- name: database_key
select key from webhook_encryption_key

-- name: without_secret
select endpoint_id::text, array_remove(array_agg(ciphertext), null) as ciphertexts
from webhook_endpoints left join directory.endpoint_secrets using (endpoint_id)
where secret is null group by webhook_endpoints.endpoint_id order by 1

-- name: set_secrets
update webhook_endpoints set url = %(url)s, secret = %(secret)s where endpoint_id = %(endpoint_id)s and secret is null

-- name: not_encrypted
select endpoint_id::text, url, secret from webhook_endpoints as endpoint
where secret is not null and not exists (
    select from directory.endpoint_secrets where endpoint_id = endpoint.endpoint_id and encryption_key_id = %(key_id)s
)
