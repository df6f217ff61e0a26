// One process, or the migration job, with an identity that can read its own secrets and no others.
import { cluster, variables, workload } from 'types.bicep'

param name string
param location string
param environmentId string
param vaultName string
param registryName string
param image string
param kafka cluster
param own workload
param settings variables

var keyVaultSecretsUser = '4633458b-17de-408a-b874-0445c86b69e6'
var acrPull = '7f951dda-4ed3-4680-a7ca-43fe172d538d'
var secretNames = union(map(items(own.secrets), one => one.value), [])

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' existing = {
  name: vaultName
}

resource stored 'Microsoft.KeyVault/vaults/secrets@2023-07-01' existing = [
  for one in secretNames: {
    parent: vault
    name: one
  }
]

resource registry 'Microsoft.ContainerRegistry/registries@2023-07-01' existing = {
  name: registryName
}

resource identity 'Microsoft.ManagedIdentity/userAssignedIdentities@2023-01-31' = {
  name: name
  location: location
}

resource readRoles 'Microsoft.Authorization/roleAssignments@2022-04-01' = [
  for (one, index) in secretNames: {
    scope: stored[index]
    name: guid(vault.id, one, identity.id)
    properties: {
      principalId: identity.properties.principalId
      principalType: 'ServicePrincipal'
      roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', keyVaultSecretsUser)
    }
  }
]

resource pullRole 'Microsoft.Authorization/roleAssignments@2022-04-01' = {
  scope: registry
  name: guid(registry.id, identity.id)
  properties: {
    principalId: identity.properties.principalId
    principalType: 'ServicePrincipal'
    roleDefinitionId: subscriptionResourceId('Microsoft.Authorization/roleDefinitions', acrPull)
  }
}

var registries = [{ server: registry.properties.loginServer, identity: identity.id }]
var secrets = map(secretNames, one => {
  name: one
  keyVaultUrl: '${vault.properties.vaultUri}secrets/${one}'
  identity: identity.id
})
var container = {
  name: own.name
  image: '${registry.properties.loginServer}/${image}'
  resources: { cpu: 1, memory: '2Gi' }
  env: concat(
    map(items(union(settings, own.settings)), one => { name: one.key, value: one.value }),
    map(items(own.secrets), one => { name: one.key, secretRef: one.value })
  )
}

// While Kafka is away, ingest is not ready but must still get callbacks, because some providers never repeat one.
var readiness = own.name == 'ingest' ? '/readyz/traffic' : '/readyz'
var probes = [
  { type: 'Startup', httpGet: { path: '/healthz', port: 8080 }, periodSeconds: 10, failureThreshold: 10 }
  { type: 'Liveness', httpGet: { path: '/healthz', port: 8080 }, timeoutSeconds: 5, failureThreshold: 6 }
  { type: 'Readiness', httpGet: { path: readiness, port: 8080 }, timeoutSeconds: 3, periodSeconds: 5 }
]

var scalerMechanisms = { 'SCRAM-SHA-512': 'scram_sha512', 'SCRAM-SHA-256': 'scram_sha256', PLAIN: 'plaintext' }

// The scaler uses the process's Kafka user, which has the right to describe its own consumer group.
var byLag = {
  name: 'lag'
  custom: {
    type: 'kafka'
    metadata: {
      bootstrapServers: kafka.bootstrapServers
      topic: '${kafka.prefix}${own.scalesOn}'
      consumerGroup: '${kafka.prefix}payonce-${own.name}-${own.scalesOn}'
      lagThreshold: '5000'
      sasl: scalerMechanisms[settings.PAYONCE_KAFKA__SASL_MECHANISM]
      tls: 'enable'
    }
    auth: [
      { triggerParameter: 'username', secretRef: 'kafka-user' }
      { triggerParameter: 'password', secretRef: own.secrets.PAYONCE_KAFKA__SASL_PASSWORD }
    ]
  }
}
var byRequests = { name: 'requests', http: { metadata: { concurrentRequests: '100' } } }

resource process 'Microsoft.App/containerApps@2024-03-01' = if (own.name != 'migrate') {
  name: name
  location: location
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  properties: {
    environmentId: environmentId
    workloadProfileName: 'Consumption'
    configuration: {
      registries: registries
      secrets: concat(secrets, [{ name: 'kafka-user', value: own.settings.PAYONCE_KAFKA__SASL_USERNAME }])
      // In a private environment, "external" reaches no further than the virtual network.
      ingress: own.serves ? { external: true, targetPort: 8080 } : null
    }
    template: {
      terminationGracePeriodSeconds: 50
      containers: [union(container, { args: ['run', own.name], probes: probes })]
      scale: {
        minReplicas: 1
        maxReplicas: own.name == 'ingest' ? 10 : empty(own.scalesOn) ? 1 : max(1, kafka.partitions / 2)
        rules: own.name == 'ingest' ? [byRequests] : empty(own.scalesOn) ? [] : [byLag]
      }
    }
  }
  dependsOn: [readRoles, pullRole]
}

resource migration 'Microsoft.App/jobs@2024-03-01' = if (own.name == 'migrate') {
  name: name
  location: location
  identity: { type: 'UserAssigned', userAssignedIdentities: { '${identity.id}': {} } }
  properties: {
    environmentId: environmentId
    workloadProfileName: 'Consumption'
    configuration: { triggerType: 'Manual', replicaTimeout: 1800, registries: registries, secrets: secrets }
    template: { containers: [union(container, { args: ['migrate'] })] }
  }
  dependsOn: [readRoles, pullRole]
}
