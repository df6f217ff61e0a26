-- All that Payonce needs from a superuser, once. For psql, with OWNER_PASSWORD in the environment.
\getenv password OWNER_PASSWORD
create role payonce login createrole password :'password';
create database payonce owner payonce;
