// A primary with a synchronous standby in another zone, and an asynchronous replica in the other region.
import { region } from 'types.bicep'

@minLength(3)
param name string
param regions region[]
param dnsZoneId string
@secure()
param ownerPassword string

// A replica can be promoted only if it is the primary's equal.
var sku = { name: 'Standard_D4ds_v5', tier: 'GeneralPurpose' }
var storage = { storageSizeGB: 256 }

resource primary 'Microsoft.DBforPostgreSQL/flexibleServers@2023-06-01-preview' = {
  name: '${name}-1'
  location: regions[0].location
  sku: sku
  properties: {
    version: '17'
    administratorLogin: 'payonce_owner'
    administratorLoginPassword: ownerPassword
    storage: storage
    backup: { backupRetentionDays: 35, geoRedundantBackup: 'Enabled' }
    highAvailability: { mode: 'ZoneRedundant' }
    network: { delegatedSubnetResourceId: regions[0].databaseSubnetId, privateDnsZoneArmResourceId: dnsZoneId }
  }
}

resource database 'Microsoft.DBforPostgreSQL/flexibleServers/databases@2023-06-01-preview' = {
  parent: primary
  name: 'payonce'
  properties: { charset: 'UTF8', collation: 'en_US.utf8' }
}

resource replica 'Microsoft.DBforPostgreSQL/flexibleServers@2023-06-01-preview' = {
  name: '${name}-2'
  location: regions[1].location
  sku: sku
  properties: {
    createMode: 'Replica'
    sourceServerResourceId: primary.id
    storage: storage
    network: { delegatedSubnetResourceId: regions[1].databaseSubnetId, privateDnsZoneArmResourceId: dnsZoneId }
  }
  dependsOn: [database]
}

resource writer 'Microsoft.DBforPostgreSQL/flexibleServers/virtualendpoints@2023-06-01-preview' = {
  parent: primary
  name: name
  properties: { endpointType: 'ReadWrite', members: [replica.name] }
}
