using 'main.bicep'

var networks = '/subscriptions/00000000-0000-0000-0000-000000000000/resourceGroups/network/providers/Microsoft.Network'

param name = 'acmepay'
param regions = [
  {
    location: 'westeurope'
    appsSubnetId: '${networks}/virtualNetworks/west/subnets/apps'
    databaseSubnetId: '${networks}/virtualNetworks/west/subnets/database'
  }
  {
    location: 'northeurope'
    appsSubnetId: '${networks}/virtualNetworks/north/subnets/apps'
    databaseSubnetId: '${networks}/virtualNetworks/north/subnets/database'
  }
]
param databaseDnsZoneId = '${networks}/privateDnsZones/acmepay.private.postgres.database.azure.com'
param createDatabase = false
param kafka = { bootstrapServers: 'kafka.example.com:9093', prefix: 'payments.', partitions: 8 }
param registryName = 'acmepay'
param image = 'payonce:0.1.0'
param settings = {
  PAYONCE_INCREASE__BASE_URL: 'https://sandbox.increase.com'
  PAYONCE_INCREASE__REQUESTS_PER_SECOND: '20'
}

// Each is a JSON object, from wherever you keep secrets.
param databasePasswords = json(readEnvironmentVariable('DATABASE_PASSWORDS'))
param kafkaPasswords = json(readEnvironmentVariable('KAFKA_PASSWORDS'))
param callbackSecrets = json(readEnvironmentVariable('CALLBACK_SECRETS'))
param providerSecrets = json(readEnvironmentVariable('PROVIDER_SECRETS'))
