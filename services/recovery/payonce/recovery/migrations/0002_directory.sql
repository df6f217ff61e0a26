-- Keys and the audit log are in the directory now. An earlier release's command must fail, and not seem to
-- revoke a key.
revoke insert, update on keys, audit from payonce_recovery;
