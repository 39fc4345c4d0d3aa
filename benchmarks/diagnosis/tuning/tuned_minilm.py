"""Change: none"""

from sentence_transformers import SentenceTransformer
from workloads import scored, texts

model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
sentences = texts(320)

with scored() as results:
    results += list(model.encode(sentences, batch_size=32))
