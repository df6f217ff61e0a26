@export()
type region = {
  location: string
  @description('Delegated to Microsoft.App/environments. It must reach Kafka and both database subnets.')
  appsSubnetId: string
  @description('Delegated to Microsoft.DBforPostgreSQL/flexibleServers, and peered with the other region.')
  databaseSubnetId: string
  @description('If the apps subnet already goes out through your own NAT gateway or firewall, its public address.')
  ownOutgoingAddress: string?
}

@export()
@description('One synchronously replicated cluster that both regions reach, with TLS and SASL. Event Hubs cannot be used.')
type cluster = {
  bootstrapServers: string
  prefix: string
  partitions: int
  @description('SCRAM-SHA-512 if left out. Confluent Cloud needs PLAIN.')
  saslMechanism: ('SCRAM-SHA-512' | 'SCRAM-SHA-256' | 'PLAIN')?
  @description('The user of each process and of migrate, where it is not payonce-NAME, such as an API key.')
  users: variables?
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
  @description('Whether it takes HTTP requests from the virtual network.')
  serves: bool
  @description('The topic whose lag starts more copies. Empty if the process does not scale on lag.')
  scalesOn: string
}
