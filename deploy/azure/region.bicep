// One region: a vault, an outgoing address, a private Container Apps environment, every process and the migration job.
import { cluster, region, variables, workload } from 'types.bicep'

param name string
param site region
param kafka cluster
param registryName string
param image string
param imageOf variables
param deployProcesses bool
param workloads workload[]
param settings variables
@secure()
param secretValues object

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' = {
  name: '${name}-vault'
  location: site.location
  properties: {
    tenantId: tenant().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    enablePurgeProtection: true
  }
}

resource secrets 'Microsoft.KeyVault/vaults/secrets@2023-07-01' = [
  for key in objectKeys(secretValues): {
    parent: vault
    name: key
    properties: { value: secretValues[key] }
  }
]

resource logs 'Microsoft.OperationalInsights/workspaces@2023-09-01' = {
  name: name
  location: site.location
  properties: { retentionInDays: 90 }
}

module outgoing 'outgoing.bicep' = if (site.?ownOutgoingAddress == null) {
  name: '${name}-outgoing'
  params: { name: name, location: site.location, subnetId: site.appsSubnetId }
}

resource environment 'Microsoft.App/managedEnvironments@2024-03-01' = {
  name: name
  location: site.location
  properties: {
    zoneRedundant: true
    vnetConfiguration: { infrastructureSubnetId: site.appsSubnetId, internal: true }
    workloadProfiles: [{ name: 'Consumption', workloadProfileType: 'Consumption' }]
    appLogsConfiguration: {
      destination: 'log-analytics'
      logAnalyticsConfiguration: {
        customerId: logs.properties.customerId
        sharedKey: logs.listKeys().primarySharedKey
      }
    }
  }
  dependsOn: [outgoing]
}

var consoleUrl = 'https://${name}-console.${environment.properties.defaultDomain}'

module programs 'workload.bicep' = [
  for one in workloads: if (deployProcesses || one.name == 'migrate') {
    name: '${name}-${one.name}'
    params: {
      name: '${name}-${one.name}'
      location: site.location
      environmentId: environment.id
      vaultName: vault.name
      registryName: registryName
      image: imageOf[?one.name] ?? image
      kafka: kafka
      own: one
      settings: union({ PAYONCE_CONSOLE_URL: consoleUrl }, settings)
    }
    dependsOn: [secrets]
  }
]

output environmentId string = environment.id
output outgoingAddress string = site.?ownOutgoingAddress ?? outgoing!.outputs.address
output domain string = environment.properties.defaultDomain
output consoleUrl string = consoleUrl
output ingestHost string = '${name}-ingest.${environment.properties.defaultDomain}'
