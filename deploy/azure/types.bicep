@export()
type region = {
  location: string
  @description('Delegated to Microsoft.App/environments. It must reach Kafka and both database subnets.')
  appsSubnetId: string
  @description('Delegated to Microsoft.DBforPostgreSQL/flexibleServers, and peered with the other region.')
  databaseSubnetId: string
}

@export()
@description('One synchronously replicated cluster that both regions reach, with TLS and SCRAM-SHA-512.')
type cluster = {
  bootstrapServers: string
  prefix: string
  partitions: int
}

@export()
@description('Values by the name of their setting.')
type variables = {
  *: string
}

@export()
type workload = {
  name: string
  settings: variables
  @description('For each secret setting, its name in the vault.')
  secrets: variables
  serves: bool
  @description('The topic whose lag adds copies, or empty.')
  scalesOn: string
}
