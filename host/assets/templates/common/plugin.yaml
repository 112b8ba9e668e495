# The plugin's config, grants and limits. `kopje build` copies this beside the .wasm.
config: {}
# A new version that is about to delete more objects than this waits for `kopje rollout promote`.
maxDeletions: 20
