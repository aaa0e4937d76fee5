"""TorchServe's file formats: config.properties, model archives and model-config.yaml."""
