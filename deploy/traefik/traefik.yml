# Traefik in front of an application, asking Weirgate about each request. Start both, in this folder:
#
#   weirgate serve --limit 100/1m --listen 127.0.0.1:8080 --trusted-proxy 127.0.0.1 \
#     --forward-auth-headers x-forwarded --admin 127.0.0.1:9090
#   traefik --configFile traefik.yml

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8000
    # Behind a load balancer, name it here and in Weirgate's --trusted-proxy, or all its clients
    # count as one.
    # forwardedHeaders: { trustedIPs: [192.0.2.10] }
    http:
      # Well below Weirgate's max_header_size, so that it never has to turn a head away.
      maxHeaderBytes: 32768
  # ForwardAuth cannot fail open, so it asks here, where a failover service can. Keep it on loopback.
  limiter:
    address: 127.0.0.1:8081
    forwardedHeaders:
      trustedIPs: [127.0.0.1]
  stand-in:
    address: 127.0.0.1:8082

# Returns 200 while Weirgate is down.
ping:
  entryPoint: stand-in
  manualRouting: true

providers:
  file:
    filename: routes.yml
