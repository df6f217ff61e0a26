// Payonce in two regions, on one Kafka cluster and one writable PostgreSQL server. See docs/azure.md.
import { cluster, region, variables } from 'types.bicep'

@description('The start of the name of every resource. It must be unique in Azure, for the vaults and servers.')
@minLength(3)
@maxLength(12)
param name string

@description('The PostgreSQL primary is created in the first region.')
@minLength(2)
@maxLength(2)
param regions region[]

param kafka cluster

@description('A private zone that ends in .postgres.database.azure.com, linked to both networks.')
param databaseDnsZoneId string

@description('A container registry in this resource group. Replicate it to both regions.')
param registryName string

@description('The repository and tag in that registry.')
param image string

@description('Another image for any process that is upgraded alone, by the name of the process.')
param imageOf variables = {}

@description('Set it to false to deploy everything except the processes, so that the migration can run first.')
param deployProcesses bool = true

@description('Set it to false after the first deployment, so that a later one cannot undo a failover.')
param createDatabase bool

@description('Settings for every process, including those of each connector that are not secret.')
param settings variables = {}

@description('The password of each database role: owner, ingest, processor, recovery, ledger and console.')
@secure()
param databasePasswords object

@description('The password of the Kafka user of each process and of migrate, by the name of the process.')
@secure()
param kafkaPasswords object

@description('The secrets that authenticate callbacks, by the name of the setting. Ingest, the processor and recovery get them.')
@secure()
param callbackSecrets object = {}

@description('The credentials that can call a provider, by the name of the setting. Only the processor and recovery get them.')
@secure()
param providerSecrets object = {}

@description('Secret settings by name, such as PAYONCE_WEBHOOKS__ENCRYPTION_KEY. Only ingest and webhooks get them.')
@secure()
param webhookSecrets object = {}

func secretName(setting string) string => toLower(replace(replace(setting, '__', '-'), '_', '-'))

var secretValues = union(
  toObject(items(databasePasswords), one => 'database-${one.key}', one => one.value),
  toObject(items(kafkaPasswords), one => 'kafka-${one.key}', one => one.value),
  toObject(items(union(callbackSecrets, providerSecrets, webhookSecrets)), one => secretName(one.key), one => one.value)
)
var callbacks = toObject(objectKeys(callbackSecrets), key => key, key => secretName(key))
var providers = union(callbacks, toObject(objectKeys(providerSecrets), key => key, key => secretName(key)))
var webhooks = toObject(objectKeys(webhookSecrets), key => key, key => secretName(key))
var rolePasswords = {
  PAYONCE_ROLE_PASSWORDS__INGEST: 'database-ingest'
  PAYONCE_ROLE_PASSWORDS__PROCESSOR: 'database-processor'
  PAYONCE_ROLE_PASSWORDS__RECOVERY: 'database-recovery'
  PAYONCE_ROLE_PASSWORDS__LEDGER: 'database-ledger'
  PAYONCE_ROLE_PASSWORDS__CONSOLE: 'database-console'
}

var programs = [
  { name: 'migrate', role: 'owner', secrets: rolePasswords, serves: false, scalesOn: '' }
  { name: 'ingest', role: 'ingest', secrets: union(callbacks, webhooks), serves: true, scalesOn: '' }
  { name: 'processor', role: 'processor', secrets: providers, serves: false, scalesOn: 'payment-requested' }
  { name: 'recovery', role: 'recovery', secrets: providers, serves: true, scalesOn: 'needs-recovery' }
  { name: 'console', role: 'console', secrets: {}, serves: true, scalesOn: '' }
  { name: 'ledger', role: 'ledger', secrets: {}, serves: true, scalesOn: 'payment-status' }
  { name: 'webhooks', role: 'ingest', secrets: webhooks, serves: false, scalesOn: 'payment-status' }
  { name: 'monitor', role: '', secrets: {}, serves: false, scalesOn: '' }
]

// The writer endpoint follows a promotion, so no process needs a new setting after a failover.
var server = '${name}.writer.postgres.database.azure.com/payonce'
var tls = 'sslmode=verify-ca&sslrootcert=/etc/ssl/certs/ca-certificates.crt'

var workloads = map(programs, one => {
  name: one.name
  serves: one.serves
  scalesOn: one.scalesOn
  settings: union(
    { PAYONCE_KAFKA__SASL_USERNAME: kafka.?users[?one.name] ?? 'payonce-${one.name}' },
    empty(one.role) ? {} : { PAYONCE_DATABASE_URL: 'postgresql://payonce_${one.role}@${server}?${tls}' }
  )
  secrets: union(
    one.secrets,
    { PAYONCE_KAFKA__SASL_PASSWORD: 'kafka-${one.name}' },
    empty(one.role) ? {} : { PGPASSWORD: 'database-${one.role}' }
  )
})

module database 'database.bicep' = if (createDatabase) {
  name: '${name}-database'
  params: {
    name: name
    regions: regions
    dnsZoneId: databaseDnsZoneId
    ownerPassword: databasePasswords.owner
  }
}

module sites 'region.bicep' = [
  for (site, index) in regions: {
    name: '${name}-region-${index + 1}'
    params: {
      name: '${name}-${index + 1}'
      site: site
      kafka: kafka
      registryName: registryName
      image: image
      imageOf: imageOf
      deployProcesses: deployProcesses
      workloads: workloads
      secretValues: secretValues
      settings: union({ PAYONCE_PUBLIC_URL: 'https://${endpoint.properties.hostName}' }, settings, {
        PAYONCE_KAFKA__BOOTSTRAP_SERVERS: kafka.bootstrapServers
        PAYONCE_KAFKA__PREFIX: kafka.prefix
        PAYONCE_KAFKA__PARTITIONS: string(kafka.partitions)
        PAYONCE_KAFKA__SECURITY_PROTOCOL: 'SASL_SSL'
        PAYONCE_KAFKA__SASL_MECHANISM: kafka.?saslMechanism ?? 'SCRAM-SHA-512'
      })
    }
    dependsOn: [database]
  }
]

// It has no access log, because an M-Pesa callback's path is its credential.
resource frontDoor 'Microsoft.Cdn/profiles@2023-05-01' = {
  name: name
  location: 'global'
  sku: { name: 'Premium_AzureFrontDoor' } // for Private Link: the regions have no public address
  properties: { originResponseTimeoutSeconds: 120 }
}

resource endpoint 'Microsoft.Cdn/profiles/afdEndpoints@2023-05-01' = {
  parent: frontDoor
  name: name
  location: 'global'
}

resource ingest 'Microsoft.Cdn/profiles/originGroups@2023-05-01' = {
  parent: frontDoor
  name: 'ingest'
  properties: {
    healthProbeSettings: {
      probePath: '/readyz/traffic'
      probeProtocol: 'Https'
      probeRequestType: 'GET'
      probeIntervalInSeconds: 10
    }
    loadBalancingSettings: { sampleSize: 4, successfulSamplesRequired: 3, additionalLatencyInMilliseconds: 50 }
  }
}

resource origins 'Microsoft.Cdn/profiles/originGroups/origins@2023-05-01' = [
  for (site, index) in regions: if (deployProcesses) {
    parent: ingest
    name: 'region-${index + 1}'
    properties: {
      hostName: sites[index].outputs.ingestHost
      originHostHeader: sites[index].outputs.ingestHost
      priority: 1
      weight: 500
      enforceCertificateNameCheck: true
      sharedPrivateLinkResource: {
        privateLink: { id: sites[index].outputs.environmentId }
        groupId: 'managedEnvironments'
        privateLinkLocation: site.location
        requestMessage: 'Front Door for Payonce'
      }
    }
  }
]

resource route 'Microsoft.Cdn/profiles/afdEndpoints/routes@2023-05-01' = if (deployProcesses) {
  parent: endpoint
  name: 'ingest'
  properties: {
    originGroup: { id: ingest.id }
    patternsToMatch: ['/api/*', '/callbacks/*']
    supportedProtocols: ['Https']
    forwardingProtocol: 'HttpsOnly'
    linkToDefaultDomain: 'Enabled'
  }
  dependsOn: [origins]
}

output publicUrl string = 'https://${endpoint.properties.hostName}'
@description('Providers see calls come from these. Put both on their allow-lists.')
output outgoingAddresses string[] = [for index in range(0, 2): sites[index].outputs.outgoingAddress]
output consoleUrls string[] = [for index in range(0, 2): sites[index].outputs.consoleUrl]
output privateDomains string[] = [for index in range(0, 2): sites[index].outputs.domain]
