"""How to run replicas: the balancer's config, and a whole cluster on one machine."""
