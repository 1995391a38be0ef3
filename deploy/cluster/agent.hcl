# What Hutch needs of the Nomad agent on each of its machines, beside your own settings.
# Those must name the node: client { meta { hutch_node = "n1" } }

disable_update_check = true

client {
  enabled = true

  # The default of 30 s would cut a drain short.
  max_kill_timeout = "240m"

  options = {
    "driver.allowlist" = "raw_exec"
    # These would dial cloud metadata addresses, and services that Hutch does not use.
    "fingerprint.denylist" = "env_aws,env_azure,env_digitalocean,env_gce,consul,vault"
  }
}

consul {
  auto_advertise   = false
  client_auto_join = false
  server_auto_join = false
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
