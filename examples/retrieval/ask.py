"""Answer a question from a few passages: embed, shortlist, rerank, then chat. Usage: ask.py QUESTION [URL]"""

import json
import sys
from urllib.request import Request, urlopen

PASSAGES = [
    "The staging cluster is rebuilt every Sunday at 02:00 UTC.",
    "Model images are kept in the registry for ninety days.",
    "The on-call engineer changes each Tuesday.",
    "GPU nodes are reserved through the capacity form.",
    "Access tokens expire after twelve hours.",
]
SHORTLIST = 3


def post(url, **body):
    with urlopen(Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})) as response:
        return json.load(response)


def main(question, url="http://127.0.0.1:8000"):
    embedded = post(f"{url}/v3/embeddings", model="embeddings", input=[question, *PASSAGES])["data"]
    asked, *vectors = (item["embedding"] for item in embedded)
    # The vectors have length 1, so this is the cosine.
    closeness = [sum(a * b for a, b in zip(asked, vector, strict=True)) for vector in vectors]
    shortlist = [passage for _, passage in sorted(zip(closeness, PASSAGES, strict=True), reverse=True)[:SHORTLIST]]

    best = post(f"{url}/v3/rerank", model="rerank", query=question, documents=shortlist, top_n=1)["results"][0]
    passage = shortlist[best["index"]]

    messages = [{"role": "user", "content": f"{passage}\n\nFrom that text, answer briefly: {question}"}]
    reply = post(f"{url}/v3/chat/completions", model="chat", messages=messages, temperature=0, max_tokens=40)
    print(f"Passage: {passage}\nAnswer: {reply['choices'][0]['message']['content']}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if 2 <= len(sys.argv) <= 3 else sys.exit(__doc__)
