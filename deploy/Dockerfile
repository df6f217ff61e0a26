# From the repository's root: docker build --file deploy/Dockerfile --tag payonce .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/payonce \
    && /opt/payonce/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source

FROM python:3.11-slim
RUN useradd --uid 10001 --user-group --no-create-home payonce
COPY --from=build /opt/payonce /opt/payonce
ENV PATH=/opt/payonce/bin:$PATH PYTHONUNBUFFERED=1 PAYONCE_HOST=0.0.0.0
# The user is given as a number, so that Kubernetes can verify that it is not root.
USER 10001:10001
EXPOSE 8080
ENTRYPOINT ["payonce"]
CMD ["--help"]
