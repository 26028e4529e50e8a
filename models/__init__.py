"""The networks of Alice, Bob and the Eves, image quality metrics, and the export of links as bundles."""
